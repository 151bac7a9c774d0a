resampler_library(fuzz)
target_link_libraries(resampler_fuzz PUBLIC resampler::fast resampler::golden rapidcheck
                      PRIVATE Threads::Threads $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/subject/runner.py)
file(READ src/subject/runner.py runner)
file(CONFIGURE OUTPUT runner.inc CONTENT "R\"python(@runner@)python\"" @ONLY)
