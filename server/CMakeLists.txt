add_subdirectory(core)
add_subdirectory(http)
add_subdirectory(journal)

add_executable(musterd
  capacity.c
  default_folder.c
  main.c
  net/burden.c
  net/connection.c
  net/durability.c
  net/gate.c
  net/guard.c
  net/handshakes.c
  net/keyring.c
  net/native.c
  net/restoration.c
  net/rights.c
  net/server.c
  net/snapshot.c
  net/sorter.c
  net/torch.c
  net/transfer.c
  net/turns.c
  options.c
  sockets.c
)
target_link_libraries(musterd PRIVATE muster_core muster_http muster_journal muster_proto)

if(MUSTER_HAVE_SYSTEMD)
  target_sources(musterd PRIVATE systemd.c)
  target_link_libraries(musterd PRIVATE PkgConfig::muster_SYSTEMD)
else()
  target_sources(musterd PRIVATE systemd_absent.c)
endif()
