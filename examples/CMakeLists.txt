file(GLOB example_sources CONFIGURE_DEPENDS cpp/*.cpp)
foreach(source ${example_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE oarlock)
  # An example spends its time in the library, so optimising it only slows the build.
  target_compile_options(${name} PRIVATE -O0)
endforeach()
