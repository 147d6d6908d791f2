add_library(muster_link STATIC
  link/error.c
)
target_include_directories(muster_link PUBLIC . include)
target_link_libraries(muster_link PUBLIC muster_proto Threads::Threads)

# muster-run's TCPStore endpoint.
add_library(muster_run_torch STATIC
  run/torch.c
  run/torch_alarm.c
  run/torch_peer.c
)
target_link_libraries(muster_run_torch PUBLIC muster_link)
