add_subdirectory(core)
add_subdirectory(http)
add_subdirectory(journal)

add_executable(musterd
  capacity.c
  default_folder.c
  main.c
  net/auth.c
  net/backup.c
  net/connection.c
  net/connection_limits.c
  net/demux.c
  net/durability.c
  net/handshakes.c
  net/keyring.c
  net/listeners.c
  net/native.c
  net/restore_loader.c
  net/rights.c
  net/scheduler.c
  net/server.c
  net/snapshot.c
  net/torch.c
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
