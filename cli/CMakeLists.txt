oarlock_require(CLI11 "libcli11-dev")

file(GLOB cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(oarlock_cli ${cli_sources})
set_target_properties(oarlock_cli PROPERTIES OUTPUT_NAME oarlock
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(oarlock_cli PRIVATE fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
if(SKBUILD)
  # A wheel cannot tell its scripts where its libraries will lie.
  target_link_libraries(oarlock_cli PRIVATE oarlock_static)
else()
  target_link_libraries(oarlock_cli PRIVATE oarlock)
endif()
# The command spends its time in the library, so optimising it only slows the build.
target_compile_options(oarlock_cli PRIVATE -O0)
