# MPI is a plug-in, which the library opens only under a launcher. Without MPI it is left out.
# For a target with the static library in it, which looks for the plug-in beside itself.
function(oarlock_link_plugin_beside target)
  if(TARGET oarlock_mpi)
    add_custom_command(TARGET ${target} POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
      $<TARGET_FILE:oarlock_mpi> $<TARGET_FILE_DIR:${target}>/$<TARGET_FILE_NAME:oarlock_mpi>)
  endif()
endfunction()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "No MPI, so no training over several processes. "
                 "On Debian or Ubuntu: apt-get install libopenmpi-dev openmpi-bin")
  return()
endif()

add_library(oarlock_mpi MODULE src/comm/mpi/plugin.cpp)
target_compile_features(oarlock_mpi PRIVATE cxx_std_20)
target_include_directories(oarlock_mpi PRIVATE src)
target_link_libraries(oarlock_mpi PRIVATE MPI::MPI_CXX)
set_target_properties(oarlock_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(oarlock oarlock_mpi)
add_dependencies(oarlock_static oarlock_mpi)
