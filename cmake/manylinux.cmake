# A toolchain file for glibc 2.28. MANYLINUX is a folder that scripts/sysroot has filled, and is
# named after the processor to build for.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES MANYLINUX)
set(CMAKE_SYSTEM_NAME Linux)
cmake_path(GET MANYLINUX FILENAME CMAKE_SYSTEM_PROCESSOR)
set(triple ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${MANYLINUX}/compiler/bin/${triple}-gcc)

# No library of this machine may get in. Python's headers may: the stable ABI is the same for both
# processors.
set(CMAKE_FIND_ROOT_PATH ${MANYLINUX} ${MANYLINUX}/compiler/${triple}/sysroot)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_LIBDIR} ${MANYLINUX}/usr/lib/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${MANYLINUX})
