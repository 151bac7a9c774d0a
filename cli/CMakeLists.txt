add_executable(resampler-oracle main.cpp engine_commands.cpp golden_commands.cpp judge_commands.cpp reports.cpp
                                terminal.cpp)
resampler_compile_by_folder(resampler-oracle)
add_executable(resampler::oracle ALIAS resampler-oracle)
target_link_libraries(resampler-oracle PRIVATE resampler::fuzz CLI11::CLI11 fmt::fmt)
target_compile_definitions(resampler-oracle PRIVATE RESAMPLER_VERSION="${PROJECT_VERSION}")
set_target_properties(resampler-oracle PROPERTIES EXPORT_NAME oracle RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                                  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS resampler-oracle EXPORT resampler_oracle)
