muster_test(test_token LABELS unit LIBRARIES muster_proto
  SOURCES test_token.c ${PROJECT_SOURCE_DIR}/server/net/keyring.c ${PROJECT_SOURCE_DIR}/server/net/rights.c)

add_executable(openssl_host openssl_host.c)
target_link_libraries(openssl_host PRIVATE muster PkgConfig::muster_sdk_needs Threads::Threads)
set_target_properties(openssl_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
