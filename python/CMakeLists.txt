oarlock_require(Python "python3-dev" 3.11 COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python module needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# nanobind's own sources are not held to this project's warnings.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS -O1)

file(GLOB binding_sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(oarlock_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN oarlock ${binding_sources})
target_compile_options(oarlock_python PRIVATE ${warnings})
target_link_libraries(oarlock_python PRIVATE oarlock_static)
# Exports nothing of the library, so that it cannot clash with another module in the process.
target_link_options(oarlock_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
set_target_properties(oarlock_python PROPERTIES OUTPUT_NAME _core)

if(SKBUILD)
  install(TARGETS oarlock_python DESTINATION oarlock COMPONENT wheel)
  install(PROGRAMS $<TARGET_FILE:oarlock_cli> DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
  if(TARGET oarlock_mpi)
    # The module looks beside itself, and the command in ../lib.
    install(TARGETS oarlock_mpi DESTINATION oarlock COMPONENT wheel)
    install(TARGETS oarlock_mpi DESTINATION ${SKBUILD_DATA_DIR}/lib COMPONENT wheel)
  endif()
else()
  # Beside the package's sources, so that PYTHONPATH=python is all that a checkout needs.
  set_target_properties(oarlock_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                                  ${CMAKE_CURRENT_SOURCE_DIR}/oarlock)
  oarlock_link_plugin_beside(oarlock_python)
endif()
