# MPI is a plug-in, which the library opens only under a launcher. Without MPI it is left out.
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
