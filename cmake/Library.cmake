# The library is compiled once and linked twice. `oarlock` is the shared library that users get.
# `oarlock_static` is for code that sees the inner headers: the tests and the Python module.

add_library(oarlock_internals INTERFACE)
target_compile_features(oarlock_internals INTERFACE cxx_std_20)
target_include_directories(oarlock_internals INTERFACE ${PROJECT_SOURCE_DIR}/include
                                                       ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(oarlock_internals INTERFACE fmt::fmt hwy::hwy ZLIB::ZLIB
                                                  Threads::Threads nlohmann_json::nlohmann_json
                                                  PNG::PNG JPEG::JPEG TIFF::TIFF GIF::GIF oarlock_webp
                                                  oarlock_zip oarlock_utf8proc
                                                  oarlock_pcre2 oarlock_onnx ${CMAKE_DL_LIBS})
# `#pragma omp simd` marks loops to vectorise. It needs no OpenMP runtime.
target_compile_options(oarlock_internals INTERFACE -fopenmp-simd)
# SSSE3 would add a fifth copy of every kernel, for processors that the baseline also serves.
target_compile_definitions(oarlock_internals INTERFACE HWY_DISABLED_TARGETS=HWY_SSSE3)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "^src/(comm/mpi|c_api)/")
add_library(oarlock_objects OBJECT ${library_sources})
target_link_libraries(oarlock_objects PUBLIC oarlock_internals)
# An enclosing project's -ffast-math would remove the checks for NaN.
target_compile_options(oarlock_objects PRIVATE -fno-fast-math -fno-semantic-interposition)
set_property(SOURCE src/base/version.cpp PROPERTY COMPILE_DEFINITIONS OARLOCK_VERSION="${PROJECT_VERSION}")

# oarlock_set_optimisation(PATH_REGEX LEVEL [PROPERTY VALUE...])
function(oarlock_set_optimisation folder level)
  set(sources ${library_sources})
  list(FILTER sources INCLUDE REGEX "^${folder}[/.]")
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS ${level} ${ARGN})
endfunction()

if(OARLOCK_QUICK_BUILD)
  oarlock_set_optimisation("src/backends/(cpu/kernels|reference)" -O1 SKIP_PRECOMPILE_HEADERS ON)
  target_precompile_headers(oarlock_internals INTERFACE <algorithm> <deque> <functional> <map> <memory>
                            <mutex> <optional> <span> <string> <unordered_map> <variant> <fmt/core.h>)
elseif(NOT (PROJECT_IS_TOP_LEVEL AND CMAKE_BUILD_TYPE STREQUAL "Debug"))
  # Training stays fast in an enclosing project's debug build. Only vector loops gain from -O3.
  oarlock_set_optimisation(src -O1)
  oarlock_set_optimisation("src/(backends/cpu/kernels|base/quantization)" -O3)
endif()

add_library(oarlock_static STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:oarlock_objects>)
target_link_libraries(oarlock_static PUBLIC oarlock_internals)

# Gives a shared library the public headers, and the symbols that a version script names.
function(oarlock_publish target version_script)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # It is never unloaded, since the pool's threads outlive the calls.
  target_link_options(${target} PRIVATE LINKER:--version-script=${version_script} LINKER:-z,nodelete
                                        LINKER:-Bsymbolic-functions)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${version_script}
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

add_library(oarlock SHARED $<TARGET_OBJECTS:oarlock_objects>)
add_library(oarlock::oarlock ALIAS oarlock)
target_compile_features(oarlock PUBLIC cxx_std_20)
target_link_libraries(oarlock PRIVATE $<BUILD_INTERFACE:oarlock_internals>)
oarlock_publish(oarlock ${PROJECT_SOURCE_DIR}/cmake/oarlock.map)
# Option structs grow, so a C++ program is compiled again for each minor version.
set_target_properties(oarlock PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
