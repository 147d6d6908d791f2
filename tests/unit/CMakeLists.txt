muster_test(test_tcpstore SOURCES test_tcpstore.c LIBRARIES muster_messages LABELS unit)
muster_test(test_tcpstore_connection SOURCES test_tcpstore_connection.c LIBRARIES muster_proto LABELS unit)
