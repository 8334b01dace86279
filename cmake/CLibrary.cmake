# liboarlock_c holds the C API and exports nothing else. Its code is the static library's: asking for
# one symbol of each file in src/c_api pulls in the rest.
set_property(SOURCE src/c_api/boundary.cpp APPEND PROPERTY
             COMPILE_DEFINITIONS OARLOCK_VERSION="${PROJECT_VERSION}")
set(c_exports ${PROJECT_SOURCE_DIR}/src/c_api/exports.map)
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(oarlock_c SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
add_library(oarlock::c ALIAS oarlock_c)
target_include_directories(oarlock_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(oarlock_c PRIVATE oarlock)
# It is never unloaded, since OpenMP's threads outlive the calls.
target_link_options(oarlock_c PRIVATE LINKER:--version-script=${c_exports} LINKER:-z,nodelete
                    LINKER:--undefined=oarlock_version LINKER:--undefined=oarlock_model_load)
set_target_properties(oarlock_c PROPERTIES SOVERSION 1 LINK_DEPENDS ${c_exports} EXPORT_NAME c)
