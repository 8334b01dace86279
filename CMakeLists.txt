cmake_minimum_required(VERSION 3.22)
project(oarlock VERSION 0.1.0 LANGUAGES CXX)

option(OARLOCK_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_QUICK_BUILD "Precompile headers, and optimise only the kernels (for sanitizers)" OFF)
option(OARLOCK_BUILD_PYTHON "Build the Python module" OFF)
option(OARLOCK_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

include(cmake/Dependencies.cmake)

# Option structs are filled by designated initialisers, which leave fields out on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    $<$<BOOL:${OARLOCK_WERROR}>:-Werror>)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/comm/mpi/")
add_library(oarlock STATIC ${library_sources})
add_library(oarlock::oarlock ALIAS oarlock)
target_compile_features(oarlock PUBLIC cxx_std_20)
target_include_directories(oarlock PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# What code that sees the library's inner headers needs: the library itself and its tests.
add_library(oarlock_internals INTERFACE)
target_include_directories(oarlock_internals INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(oarlock_internals INTERFACE fmt::fmt hwy::hwy DNNL::dnnl ZLIB::ZLIB
                                                  OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json
                                                  PNG::PNG JPEG::JPEG oarlock_zip oarlock_utf8proc
                                                  oarlock_onnx)
# SSSE3 would add a fifth copy of every kernel, for processors that the baseline also serves.
target_compile_definitions(oarlock_internals INTERFACE HWY_DISABLED_TARGETS=HWY_SSSE3)
target_link_libraries(oarlock PRIVATE oarlock_internals)

# Only the kernels gain from -O3; the rest builds faster without it.
set(graph_sources ${library_sources})
list(FILTER graph_sources EXCLUDE REGEX "/src/backends/cpu/kernels/")
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-O3")
  set(OARLOCK_LIGHT_OPTIMISATION $<$<CONFIG:Release>:-O1>)
endif()
set_source_files_properties(${graph_sources} PROPERTIES COMPILE_OPTIONS "${OARLOCK_LIGHT_OPTIMISATION}")

if(OARLOCK_QUICK_BUILD)
  set(kernel_sources ${library_sources})
  list(FILTER kernel_sources INCLUDE REGEX "/src/backends/(cpu/kernels|reference)/")
  set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
  target_precompile_headers(oarlock_internals INTERFACE <algorithm> <deque> <functional> <map> <memory>
                            <mutex> <optional> <span> <string> <unordered_map> <variant> <fmt/core.h>)
endif()

include(cmake/MpiPlugin.cmake)
include(cmake/CLibrary.cmake)
add_subdirectory(cli)

if(OARLOCK_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(OARLOCK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
