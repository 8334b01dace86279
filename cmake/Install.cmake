# The installed tree can be moved: its files find each other by relative paths.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/oarlock)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

install(DIRECTORY include/oarlock TYPE INCLUDE)
install(TARGETS oarlock oarlock_c EXPORT oarlock INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set_property(TARGET oarlock_c APPEND PROPERTY INSTALL_RPATH $ORIGIN)
if(TARGET oarlock_mpi)
  install(TARGETS oarlock_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT mpi)
endif()
if(TARGET oarlock_cli)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET oarlock_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${to_libraries})
  install(TARGETS oarlock_cli)
endif()
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/oarlock)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/oarlock
        REGEX examples/CMakeLists.txt EXCLUDE PATTERN __pycache__ EXCLUDE)

# No dependency shows in the headers, so the targets are the whole package.
install(EXPORT oarlock NAMESPACE oarlock:: FILE oarlockTargets.cmake DESTINATION ${package_folder})
file(CONFIGURE OUTPUT package/oarlockConfig.cmake @ONLY
     CONTENT "include(\${CMAKE_CURRENT_LIST_DIR}/oarlockTargets.cmake)\n")
write_basic_package_version_file(package/oarlockConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/oarlockConfig.cmake
              ${PROJECT_BINARY_DIR}/package/oarlockConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library oarlock oarlock_c)
  configure_file(cmake/library.pc.in package/${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
