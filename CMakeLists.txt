cmake_minimum_required(VERSION 3.22)
project(muster VERSION 1.0.0 LANGUAGES C DESCRIPTION "Rendezvous for distributed training")

# As part of another project, the default is the library alone.
include(CMakeDependentOption)
option(MUSTER_PROGRAMS "Build musterd, muster-run and storectl" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_PYTHON "Build the Python package, if Python is there" ${PROJECT_IS_TOP_LEVEL})
option(MUSTER_INSTALL "Add the rules for cmake --install and cpack" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(MUSTER_TESTS "Build the tests, examples and benchmark"
  ${PROJECT_IS_TOP_LEVEL} MUSTER_PROGRAMS OFF)
option(MUSTER_WERROR "Treat warnings as errors" OFF)
set(MUSTER_SANITIZE "" CACHE STRING "A list for -fsanitize=, such as address,undefined")

include(cmake/settings.cmake)
include(cmake/hardening.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(base)
add_subdirectory(proto)
if(MUSTER_PROGRAMS)
  add_subdirectory(server)
endif()
add_subdirectory(client)
if(SKBUILD)
  include(cmake/wheel.cmake)
elseif(MUSTER_INSTALL)
  include(cmake/install.cmake)
endif()

if(MUSTER_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
