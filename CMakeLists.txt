cmake_minimum_required(VERSION 4.4)
project(resampler_oracle VERSION 0.1.0 LANGUAGES CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "resampler-oracle needs GCC 16, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                      "Set CXX to a newer one, or build in the conda environment of environment.yml.")
endif()

include(GNUInstallDirs)
option(RESAMPLER_PYTHON "Build the Python extension" OFF)
set(RESAMPLER_TESTS OFF)
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests and examples" ON)
  set(RESAMPLER_TESTS ${BUILD_TESTING})
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
endif()

# CMake package:Debian package. All that are missing are named at once.
set(needed Boost:libboost-dev CLI11:libcli11-dev fmt:libfmt-dev hwy:libhwy-dev
           nlohmann_json:nlohmann-json3-dev rapidcheck:librapidcheck-dev)
if(RESAMPLER_TESTS)
  list(APPEND needed GTest:libgtest-dev)
endif()
set(missing "")
foreach(pair IN LISTS needed)
  string(REPLACE ":" ";" pair ${pair})
  list(POP_FRONT pair package debian_package)
  find_package(${package} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    string(APPEND missing " ${debian_package}")
  endif()
endforeach()
find_path(minizip_INCLUDE_DIR minizip/unzip.h)  # It has no CMake package.
find_library(minizip_LIBRARY minizip)
if(NOT minizip_INCLUDE_DIR OR NOT minizip_LIBRARY)
  string(APPEND missing " libminizip-dev zlib1g-dev")
endif()
if(missing)
  message(FATAL_ERROR "resampler-oracle needs libraries that were not found. On Debian or Ubuntu:\n"
                      "  sudo apt-get install${missing}\n"
                      "Elsewhere, or without root, build in the conda environment of environment.yml.")
endif()
find_package(Threads REQUIRED)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The proof counts every rounding, so the compiler may neither fuse nor reorder. A parent project with no build
# type still gets usable kernels.
add_compile_options(-ffp-contract=off -fno-fast-math -fno-math-errno -fno-trapping-math -Wall -Wextra $<$<CONFIG:>:-O2>)
# GCC gives these wrongly inside Boost's cpp_int and std::optional.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow;-Wno-maybe-uninitialized>")

# Most of a small file's time goes to the headers, so the files of one folder are compiled as one. Their private
# names must therefore differ. Highway's files include themselves, and stay apart.
function(resampler_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "/kernels/")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# One folder, one target: resampler::NAME.
function(resampler_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
  add_library(resampler_${name} STATIC ${sources} ${PROJECT_SOURCE_DIR}/reference/src/strict_arithmetic.cpp)
  resampler_compile_by_folder(resampler_${name})
  add_library(resampler::${name} ALIAS resampler_${name})
  set_target_properties(resampler_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(resampler_${name} PUBLIC cxx_std_23)
  target_include_directories(resampler_${name}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    PRIVATE src ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(resampler_${name} PRIVATE fmt::fmt)
  install(TARGETS resampler_${name} EXPORT resampler_oracle INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY include/ TYPE INCLUDE)
endfunction()

foreach(folder reference fast golden fuzz cli)
  add_subdirectory(${folder})
endforeach()
if(RESAMPLER_PYTHON)
  add_subdirectory(python)
endif()
if(RESAMPLER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/resampler_oracle)
install(EXPORT resampler_oracle NAMESPACE resampler:: FILE targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(resampler_oracleConfigVersion.cmake COMPATIBILITY SameMinorVersion)
file(CONFIGURE OUTPUT resampler_oracleConfig.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
foreach(package Threads fmt hwy rapidcheck)
  find_dependency(${package})
endforeach()
include("${CMAKE_CURRENT_LIST_DIR}/targets.cmake")
]])
install(FILES ${PROJECT_BINARY_DIR}/resampler_oracleConfig.cmake
              ${PROJECT_BINARY_DIR}/resampler_oracleConfigVersion.cmake DESTINATION ${package_dir})
install(FILES golden/golden.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/resampler-oracle)
