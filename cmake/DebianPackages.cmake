# `oarlock` has all but the MPI plug-in, so that only those who want MPI have to install it.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Oarlock maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME oarlock)
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS oarlock-mpi)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The C++ and C libraries, their headers, and the oarlock command.")

set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "oarlock (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_MPI_PACKAGE_RECOMMENDS mpi-default-bin)
set(CPACK_DEBIAN_MPI_DESCRIPTION "The plug-in that trains on the processes of mpirun or srun.")

include(CPack)
