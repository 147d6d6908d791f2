cmake_minimum_required(VERSION 3.22)
project(muster VERSION 1.0.0 LANGUAGES C DESCRIPTION "Rendezvous for distributed training")

option(MUSTER_TESTS "Build the tests, examples and benchmark" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_WERROR "Treat warnings as errors" OFF)
set(MUSTER_SANITIZE "" CACHE STRING "A list for -fsanitize=, such as address,undefined")

if(SKBUILD)
  include(cmake/wheel.cmake)
endif()
include(GNUInstallDirs)
include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)
include(cmake/install.cmake)

if(MUSTER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
