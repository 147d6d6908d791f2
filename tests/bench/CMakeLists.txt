add_executable(muster-bench
  crowd.c
  echo_server.c
  gate.c
  main.c
  native.c
  raw.c
  simple_peers.c
  tcpstore.c
  worker.c
  workload.c
)
target_link_libraries(muster-bench PRIVATE muster_sdk PkgConfig::jansson)
