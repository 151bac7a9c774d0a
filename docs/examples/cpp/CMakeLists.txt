cmake_minimum_required(VERSION 4.4)
project(my_kernel CXX)

if(NOT TARGET resampler::fuzz)  # It is there already after add_subdirectory.
  find_package(resampler_oracle REQUIRED)
endif()
find_package(GTest REQUIRED)

add_executable(kernel_test kernel_test.cpp)
target_link_libraries(kernel_test PRIVATE resampler::fuzz GTest::gtest_main)
target_compile_options(kernel_test PRIVATE -O2)  # Unoptimised, the largest cases take minutes.

enable_testing()
add_test(NAME kernel_in_process COMMAND kernel_test)
add_test(NAME solution_as_a_process
         COMMAND resampler::oracle check --cases 60 ${CMAKE_CURRENT_SOURCE_DIR}/../solution.py)
