# `cpack` makes a Debian package of what install.cmake installs.

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/deb/arrange.cmake)
set(CPACK_PACKAGE_CONTACT "The Muster project" CACHE STRING "The Debian package's maintainer")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "\
Muster takes the workers of a training job from started processes to ready
communicators, and says who is at fault when it cannot. This package has the
store (musterd), the launcher (muster-run), the operator's tool (storectl) and
the C library with its headers. It starts no service by itself.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
if(MUSTER_HAVE_CURL)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libcurl4) # It is loaded at run time, so no tool can tell.
endif()
# For linking the static library.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libevent-dev, libprotobuf-c-dev, libssl-dev")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA triggers)
if(MUSTER_HAVE_SYSTEMD)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
endif()
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/cmake/deb/)

include(CPack)
