cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

if(LOCKSTEP_URL)
  include(FetchContent)
  FetchContent_Declare(lockstep GIT_REPOSITORY ${LOCKSTEP_URL} GIT_TAG main)
  FetchContent_MakeAvailable(lockstep)
else()
  find_package(lockstep 0.1 REQUIRED)
endif()

add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE lockstep::lockstep)
