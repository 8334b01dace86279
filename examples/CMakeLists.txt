file(GLOB example_sources CONFIGURE_DEPENDS cpp/*.cpp)
foreach(source ${example_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE oarlock)
  # An example spends its time in the library, so optimising it only slows the build.
  target_compile_options(${name} PRIVATE -O0)
endforeach()

enable_language(C)
add_executable(fine_tune c/fine_tune.c)
set_target_properties(fine_tune PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(fine_tune PRIVATE -Wpedantic)
target_link_libraries(fine_tune PRIVATE oarlock_c)
