# Under `pip install`, the Python package's folder is the prefix. Only there can auditwheel give
# programs and libraries a path to what it bundles, since an installer may put the rest anywhere.

set(CMAKE_INSTALL_BINDIR muster/bin)
set(CMAKE_INSTALL_LIBDIR muster/lib)
set(CMAKE_INSTALL_INCLUDEDIR muster/include)
include(cmake/install.cmake)

install(TARGETS muster_python DESTINATION muster)
foreach(program musterd muster-run storectl)
  install(PROGRAMS client/python/trampoline.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME ${program})
endforeach()
