# The Python package. The build tree gets an importable copy in python/.

# FindPython keeps one interpreter's headers when it is given another, as ./dev test does after
# ./dev demo, and then finds that they do not match.
if(NOT "${Python_EXECUTABLE}" STREQUAL "${MUSTER_PYTHON_GIVEN}")
  get_directory_property(remembered CACHE_VARIABLES)
  list(FILTER remembered INCLUDE REGEX "^_Python_")
  foreach(variable IN LISTS remembered)
    unset(${variable} CACHE)
  endforeach()
endif()
set(MUSTER_PYTHON_GIVEN "${Python_EXECUTABLE}" CACHE INTERNAL "")

find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The package needs the headers of Python 3.10 or newer (python3-dev)")
  endif()
  message(NOTICE "Leaving out the Python package: it needs Python 3.10 or newer, with headers")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/muster)

add_library(muster_python MODULE
  native/call.c
  native/comm.c
  native/convert.c
  native/group.c
  native/handle.c
  native/keys.c
  native/layout.c
  native/mesh.c
  native/module.c
  native/profile.c
  native/world.c
)
# With the stable ABI, one build serves every later Python.
target_compile_definitions(muster_python PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
# The module holds a copy of the library, hidden so that it cannot clash with another.
target_link_libraries(muster_python PRIVATE muster_sdk Python::Module m)
target_link_options(muster_python PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
set_target_properties(muster_python PROPERTIES
  OUTPUT_NAME _native
  PREFIX ""
  SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${package}
)

file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/muster muster/*.*)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/muster/${source} ${package}/${source} SYMBOLIC)
endforeach()

# torchrun finds its backends through package metadata, so that copy needs some too.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml handler REGEX "^muster = ")
string(REPLACE "\"" "" handler "${handler}")
file(WRITE ${package}_build-0.dist-info/METADATA "Name: muster-build\nVersion: 0\n")
file(WRITE ${package}_build-0.dist-info/entry_points.txt "[torchrun.handlers]\n${handler}\n")
