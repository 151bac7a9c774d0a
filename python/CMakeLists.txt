find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python's headers were not found. On Debian or Ubuntu:\n  sudo apt-get install python3-dev")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE module.cpp)
target_link_libraries(_core PRIVATE resampler::fuzz)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(_core PRIVATE RESAMPLER_VERSION="${PROJECT_VERSION}")

# The package carries the command and the two shared libraries that it needs.
set(in_package DESTINATION resampler_oracle COMPONENT python EXCLUDE_FROM_ALL)
set_target_properties(_core resampler-oracle PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS _core resampler-oracle ${in_package})
install(DIRECTORY resampler_oracle/ ${in_package} PATTERN __pycache__ EXCLUDE)
foreach(library fmt::fmt hwy::hwy)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    install(FILES $<TARGET_FILE:${library}> RENAME $<TARGET_SONAME_FILE_NAME:${library}> ${in_package})
  endif()
endforeach()
