cmake_minimum_required(VERSION 3.22)
project(oarlock VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "A training compiler and runtime for CPUs")

option(OARLOCK_BUILD_COMMAND "Build the oarlock command" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_BUILD_PYTHON "Build the Python module" OFF)
option(OARLOCK_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_QUICK_BUILD "Precompile headers, and optimise only the kernels (for sanitizers)" OFF)
option(OARLOCK_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Installed files go on finding libraries that lie outside the system's folders.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

include(cmake/Dependencies.cmake)

# Structs are filled by designated initialisers, which leave fields out on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    $<$<BOOL:${OARLOCK_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # clang 19 reports what libstdc++ 12's own stable_sort calls.
  add_compile_options(-Wno-deprecated-declarations)
endif()

include(cmake/Library.cmake)
include(cmake/CLibrary.cmake)
include(cmake/MpiPlugin.cmake)

if(OARLOCK_BUILD_COMMAND OR OARLOCK_BUILD_TESTS)
  add_subdirectory(cli)
endif()

if(OARLOCK_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(OARLOCK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()

if(OARLOCK_INSTALL)
  include(cmake/Install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/DebianPackages.cmake)
  endif()
endif()
