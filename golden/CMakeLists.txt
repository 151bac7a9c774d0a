resampler_library(golden)
target_link_libraries(resampler_golden PUBLIC resampler::reference
                      PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:Boost::headers>
                              ${minizip_LIBRARY})
target_include_directories(resampler_golden SYSTEM PRIVATE ${minizip_INCLUDE_DIR})

# The cases are compiled in, so that `check` works from any folder.
file(GLOB cases CONFIGURE_DEPENDS cases/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cases})
set(entries "")
foreach(case IN LISTS cases)
  cmake_path(GET case STEM LAST_ONLY name)
  file(READ ${case} text)
  string(APPEND entries "{R\"golden(${name})golden\", R\"golden(${text})golden\"},\n")
endforeach()
file(CONFIGURE OUTPUT goldens.inc CONTENT "@entries@" @ONLY)
