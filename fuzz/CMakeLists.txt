resampler_library(fuzz)
target_link_libraries(resampler_fuzz PUBLIC resampler::fast resampler::golden rapidcheck
                      PRIVATE Threads::Threads $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
                              $<BUILD_INTERFACE:Boost::headers>)

# Each becomes a string literal in NAME.inc.
foreach(path src/subject/runner.py src/report/page.css)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  cmake_path(GET path STEM name)
  file(READ ${path} text)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
endforeach()
