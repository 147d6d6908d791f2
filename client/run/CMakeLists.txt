pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.0)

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
target_link_libraries(muster-run PRIVATE
  muster_run_relay PkgConfig::hwloc PkgConfig::jansson ${CMAKE_DL_LIBS})
add_dependencies(muster-run musterd)
