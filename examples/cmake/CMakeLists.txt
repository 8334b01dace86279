# A project of your own. It takes an installed Oarlock, or fetches and builds the one that
# -DOARLOCK_REPOSITORY=URL names.
cmake_minimum_required(VERSION 3.22)
project(circle LANGUAGES C CXX)

if(OARLOCK_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(oarlock GIT_REPOSITORY ${OARLOCK_REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(oarlock)
else()
  find_package(oarlock 0.1 REQUIRED)
endif()

add_executable(quickstart ../cpp/quickstart.cpp)
target_link_libraries(quickstart PRIVATE oarlock::oarlock)

add_executable(fine_tune ../c/fine_tune.c)
target_link_libraries(fine_tune PRIVATE oarlock::c)
