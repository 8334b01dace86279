# MPI is a plug-in, which the library opens only under a launcher. Without MPI it is left out.
target_link_libraries(oarlock PRIVATE ${CMAKE_DL_LIBS})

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
set_target_properties(oarlock_mpi PROPERTIES CXX_VISIBILITY_PRESET hidden
                                             INSTALL_RPATH_USE_LINK_PATH ON
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(oarlock oarlock_mpi)

# A wheel's build folder is a temporary one, in which anyone might later put a file.
if(NOT SKBUILD)
  set_property(SOURCE src/comm/load_transport.cpp APPEND PROPERTY
               COMPILE_DEFINITIONS OARLOCK_PLUGIN_FOLDER="${PROJECT_BINARY_DIR}")
endif()
