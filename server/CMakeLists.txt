add_subdirectory(core)
add_subdirectory(journal)

add_executable(musterd
  main.c
  net/durability.c
  net/guard.c
  net/keyring.c
  net/native.c
  net/rights.c
  net/server.c
  net/torch.c
  options.c
)
target_link_libraries(musterd PRIVATE muster_core muster_journal muster_proto)
