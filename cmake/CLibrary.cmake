# liboarlock_c is a thin layer over liboarlock. Its binary interface stays, and so does its soname.
file(GLOB c_sources CONFIGURE_DEPENDS src/c_api/*.cpp)
add_library(oarlock_c SHARED ${c_sources} src/base/error.cpp src/base/ints.cpp)
add_library(oarlock::c ALIAS oarlock_c)
target_include_directories(oarlock_c PRIVATE src)
target_link_libraries(oarlock_c PRIVATE oarlock $<BUILD_INTERFACE:fmt::fmt>)
target_compile_options(oarlock_c PRIVATE -O1)
oarlock_publish(oarlock_c ${PROJECT_SOURCE_DIR}/cmake/oarlock_c.map)
set_target_properties(oarlock_c PROPERTIES SOVERSION 1 EXPORT_NAME c)
