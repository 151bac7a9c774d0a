find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python's headers were not found. On Debian or Ubuntu:\n  sudo apt-get install python3-dev")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP module.cpp)
target_link_libraries(_core PRIVATE resampler::fuzz)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
# Python may have loaded an older libstdc++ already, and a wheel goes to machines that have no other. The bundled
# libraries still load one: an RPATH lets them find the interpreter's, where a RUNPATH would hide it, and the
# system's older one would then break a later `import torch`.
foreach(target _core resampler-oracle)
  target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--disable-new-dtags)
endforeach()
target_compile_definitions(_core PRIVATE RESAMPLER_VERSION="${PROJECT_VERSION}")

# The package carries the command and the shared libraries that it needs.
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
file(GLOB minizip_by_soname ${minizip_LIBRARY}.?)
foreach(link IN LISTS minizip_by_soname)
  file(REAL_PATH ${link} library)
  cmake_path(GET link FILENAME soname)
  install(FILES ${library} RENAME ${soname} ${in_package})
endforeach()
