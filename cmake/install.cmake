install(TARGETS musterd muster-run storectl muster muster_static)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/client/include/muster TYPE INCLUDE)
