include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS reference/*.cpp fast/*.cpp golden/*.cpp fuzz/*.cpp)
add_executable(resampler_tests main.cpp ${sources})
set_target_properties(resampler_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(resampler_tests PRIVATE resampler::fuzz Boost::headers GTest::gtest)
target_compile_options(resampler_tests PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds>)  # Wrong in cpp_int.
# Tests may look inside the libraries, by a path from the root.
target_include_directories(resampler_tests PRIVATE . .. ../reference/src ../fast/src ../fuzz/src)
gtest_discover_tests(resampler_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)

add_subdirectory(${PROJECT_SOURCE_DIR}/docs/examples/cpp example)

add_executable(bench_native bench/native.cpp bench/peak.cpp)
target_link_libraries(bench_native PRIVATE resampler::fast hwy::hwy fmt::fmt)
target_include_directories(bench_native PRIVATE . bench)
target_compile_definitions(bench_native PRIVATE $<TARGET_PROPERTY:resampler_fast,COMPILE_DEFINITIONS>)

option(RESAMPLER_LIBFUZZER "Link fuzz_readers with libFuzzer, which needs Clang" OFF)
add_executable(fuzz_readers EXCLUDE_FROM_ALL fuzz_readers.cpp)
target_link_libraries(fuzz_readers PRIVATE resampler::golden)
target_link_options(fuzz_readers PRIVATE $<$<BOOL:${RESAMPLER_LIBFUZZER}>:-fsanitize=fuzzer>)
