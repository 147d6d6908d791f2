add_executable(muster-run
  command.c
  crew.c
  flags.c
  gpus.c
  hardware.c
  joining.c
  keeper.c
  logs.c
  main.c
  master.c
  node.c
  options.c
  outlets.c
  output.c
  probe.c
  process.c
  reservation.c
  sink.c
  store.c
  store_host.c
  torch.c
  torch_alarm.c
  torch_peer.c
  worker.c
)
target_link_libraries(muster-run PRIVATE muster_run_relay PkgConfig::jansson ${CMAKE_DL_LIBS})
if(MUSTER_HAVE_HWLOC)
  target_sources(muster-run PRIVATE binding.c)
  target_link_libraries(muster-run PRIVATE PkgConfig::muster_HWLOC)
else()
  target_sources(muster-run PRIVATE binding_absent.c)
endif()
add_dependencies(muster-run musterd)
