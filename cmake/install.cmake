# What `cmake --install` installs. Only the systemd unit knows the prefix, so the rest can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/muster)
set(headers INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

install(DIRECTORY client/include/muster TYPE INCLUDE)
if(SKBUILD)
  # A wheel holds no links, so the name for the linker is a script. An archive would be of no use
  # without those of the libraries that the wheel bundles.
  file(WRITE ${PROJECT_BINARY_DIR}/libmuster.so "INPUT(libmuster.so.${MUSTER_ABI})\n")
  install(FILES ${PROJECT_BINARY_DIR}/libmuster.so TYPE LIB)
  install(TARGETS muster EXPORT muster-shared LIBRARY NAMELINK_SKIP ${headers})
else()
  install(TARGETS muster EXPORT muster-shared ${headers})
  install(TARGETS muster_static EXPORT muster-static ${headers})
  install(EXPORT muster-static NAMESPACE muster:: DESTINATION ${package_dir})
endif()
install(EXPORT muster-shared NAMESPACE muster:: DESTINATION ${package_dir})

# A program written for an earlier release builds with this one, whatever their major versions.
write_basic_package_version_file(muster-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/muster-config.cmake.in muster-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/muster-config.cmake
              ${PROJECT_BINARY_DIR}/muster-config-version.cmake DESTINATION ${package_dir})

set(pc_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_includedir ${pc_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(NOT SKBUILD)
  list(JOIN sdk_modules ", " pc_requires)
  string(REPLACE ">=" " >= " pc_requires "${pc_requires}")
endif()
configure_file(cmake/muster.pc.in muster.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/muster.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(MUSTER_PROGRAMS)
  install(TARGETS musterd muster-run storectl)
endif()
if(SKBUILD OR NOT MUSTER_PROGRAMS)
  return()
endif()

install(FILES CHANGELOG.md CONTRIBUTING.md LICENSE README.md SECURITY.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY deploy/grafana deploy/helm deploy/kubeflow deploy/prometheus deploy/slurm
  DESTINATION ${CMAKE_INSTALL_DATADIR}/muster)

if(MUSTER_MANUALS)
  install(DIRECTORY ${MUSTER_MANUALS}/man/ TYPE MAN)
  install(DIRECTORY ${MUSTER_MANUALS}/ TYPE DATA PATTERN man EXCLUDE)
endif()

if(MUSTER_HAVE_SYSTEMD)
  install(FILES deploy/systemd/musterd.env DESTINATION ${CMAKE_INSTALL_DATADIR}/muster)
  # The prefix is not settled until then.
  install(CODE "
    set(bindir [[${CMAKE_INSTALL_BINDIR}]])
    cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
    cmake_path(ABSOLUTE_PATH bindir BASE_DIRECTORY \${prefix})
    file(READ [[${PROJECT_SOURCE_DIR}/deploy/systemd/musterd.service]] unit)
    string(REPLACE =/usr/bin/ \"=\${bindir}/\" unit \"\${unit}\")
    file(WRITE [[${PROJECT_BINARY_DIR}/musterd.service]] \"\${unit}\")")
  install(FILES ${PROJECT_BINARY_DIR}/musterd.service
                deploy/systemd/musterd.socket deploy/systemd/musterd-http.socket
    DESTINATION lib/systemd/system)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/deb.cmake)
endif()
