add_subdirectory(core)

add_executable(musterd
  main.c
  net/native.c
  net/server.c
  net/torch.c
  options.c
)
target_link_libraries(musterd PRIVATE muster_core muster_proto)
