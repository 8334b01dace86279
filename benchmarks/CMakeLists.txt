add_executable(lazy_summary EXCLUDE_FROM_ALL lazy_summary.cpp)
target_link_libraries(lazy_summary PRIVATE oarlock)

add_executable(fma_peak EXCLUDE_FROM_ALL fma_peak.cpp)
target_include_directories(fma_peak PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(fma_peak PRIVATE cxx_std_20)
target_link_libraries(fma_peak PRIVATE oarlock_static)
