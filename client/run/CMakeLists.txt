add_executable(muster-run
  command.c
  flags.c
  joining.c
  main.c
  node.c
  options.c
  path.c
  process.c
  reservation.c
  hardware/hardware.c
  output/error_file.c
  output/logs.c
  output/outlets.c
  output/output.c
  output/say.c
  output/sink.c
  relay/merge.c
  relay/places.c
  relay/relay.c
  store/choose.c
  store/host.c
  store/probe.c
  torch/dump_key.c
  torch/endpoint.c
  torch/peer.c
  torch/timeouts.c
  workers/crew.c
  workers/keeper.c
  workers/master.c
  workers/worker.c
)
target_link_libraries(muster-run PRIVATE muster_link PkgConfig::jansson)
if(MUSTER_HAVE_HWLOC)
  target_sources(muster-run PRIVATE hardware/binding.c)
  target_link_libraries(muster-run PRIVATE PkgConfig::muster_HWLOC)
else()
  target_sources(muster-run PRIVATE hardware/binding_absent.c)
endif()
add_dependencies(muster-run musterd)
