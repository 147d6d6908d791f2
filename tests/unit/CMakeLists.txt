muster_test(test_tcpstore SOURCES test_tcpstore.c LIBRARIES muster_messages LABELS unit)
muster_test(test_tcpstore_connection SOURCES test_tcpstore_connection.c LIBRARIES muster_proto LABELS unit)
muster_test(test_layout SOURCES test_layout.c LIBRARIES muster_layout LABELS unit)
muster_test(test_layout_vectors SOURCES test_layout_vectors.c LIBRARIES muster_layout LABELS unit)
target_compile_definitions(test_layout_vectors PRIVATE VECTORS="${PROJECT_SOURCE_DIR}/tests/vectors")
muster_test(test_torch_peer SOURCES test_torch_peer.c ${PROJECT_SOURCE_DIR}/client/run/torch_peer.c
  LIBRARIES muster_link -Wl,--wrap=socket LABELS unit)
muster_test(test_base SOURCES test_base.c LIBRARIES muster_base LABELS unit)
muster_test(test_proto SOURCES test_proto.c LIBRARIES muster_proto LABELS unit)

add_library(muster_rig STATIC rig.c)
target_link_libraries(muster_rig PUBLIC muster_core PkgConfig::cmocka)
foreach(topic collectives launchers parts sessions)
  muster_test(test_core_${topic} SOURCES test_core_${topic}.c LIBRARIES muster_rig LABELS unit)
endforeach()
muster_test(test_core_random SOURCES test_core_random.c model.c swarm.c LABELS unit
  LIBRARIES muster_core -Wl,--wrap=malloc,--wrap=calloc,--wrap=reallocarray,--wrap=strdup)
muster_test(test_sqlite SOURCES test_sqlite.c LIBRARIES muster_journal LABELS unit)
