oarlock_require(GTest "libgtest-dev libgmock-dev")

# One binary: linking is the slow part of a small change.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER test_sources EXCLUDE REGEX "/fuzz/main.cpp$")
add_executable(oarlock_tests ${test_sources})
target_include_directories(oarlock_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR})
target_link_libraries(oarlock_tests PRIVATE oarlock_static GTest::gmock GTest::gtest_main)
# Tests spend their time in the library, so optimising them only slows the build.
target_compile_options(oarlock_tests PRIVATE -O0)
if(OARLOCK_QUICK_BUILD)
  target_precompile_headers(oarlock_tests PRIVATE <gtest/gtest.h>)
  # It holds vector code, whose intrinsics need their constants folded.
  set_source_files_properties(backends/cpu/math_test.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
endif()
oarlock_link_plugin_beside(oarlock_tests)
add_test(NAME oarlock_tests COMMAND oarlock_tests --gtest_brief=1)

# The parts that synchronise threads, under ThreadSanitizer.
file(GLOB comm_sources CONFIGURE_DEPENDS comm/*.cpp ../src/comm/*.cpp)
add_executable(thread_tests EXCLUDE_FROM_ALL ${comm_sources} base/thread_pool_test.cpp
               ../src/base/dtype.cpp ../src/base/error.cpp ../src/base/per_process.cpp ../src/base/thread_pool.cpp)
target_include_directories(thread_tests PRIVATE ../include ../src)
target_compile_features(thread_tests PRIVATE cxx_std_20)
target_compile_options(thread_tests PRIVATE -O1 -g1 -fsanitize=thread -fopenmp-simd)
target_link_options(thread_tests PRIVATE -fsanitize=thread)
target_link_libraries(thread_tests PRIVATE fmt::fmt GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})
set_target_properties(thread_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# Only the preset `fuzz` can link this.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
list(FILTER fuzz_sources EXCLUDE REGEX "_test.cpp$")
add_executable(oarlock_fuzz EXCLUDE_FROM_ALL ${fuzz_sources} support/tiny_decoder.cpp)
target_include_directories(oarlock_fuzz PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(oarlock_fuzz PRIVATE oarlock_static)
target_link_options(oarlock_fuzz PRIVATE -fsanitize=fuzzer -fuse-ld=lld)
# Coverage of the mutators would only slow them down.
target_compile_options(oarlock_fuzz PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)

add_dependencies(oarlock_tests oarlock_cli image_classifier handwritten_transformer)
file(GLOB command_tests CONFIGURE_DEPENDS cli/*.cpp)
set_property(SOURCE ${command_tests} PROPERTY COMPILE_DEFINITIONS
  OARLOCK_COMMAND="$<TARGET_FILE:oarlock_cli>"
  OARLOCK_IMAGE_EXAMPLE="$<TARGET_FILE:image_classifier>"
  OARLOCK_TRANSFORMER_EXAMPLE="$<TARGET_FILE:handwritten_transformer>")
