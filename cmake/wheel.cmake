# Under `pip install`, all but the Python package goes to the environment's bin, lib and include.

set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
set(CMAKE_INSTALL_LIBDIR ${SKBUILD_DATA_DIR}/lib)
set(CMAKE_INSTALL_INCLUDEDIR ${SKBUILD_DATA_DIR}/include)
