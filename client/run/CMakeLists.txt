# The hook's sources are built in, so that muster-run stays one file.
set(hook ${CMAKE_CURRENT_SOURCE_DIR}/hook)
file(GLOB hook_sources CONFIGURE_DEPENDS ${hook}/*.py)
set_source_files_properties(hook/hook.c PROPERTIES
  COMPILE_DEFINITIONS HOOK_FOLDER="${hook}"
  OBJECT_DEPENDS "${hook_sources}"
)

add_executable(muster-run
  agent.c
  command.c
  control.c
  decisions.c
  flags.c
  joining.c
  listeners.c
  main.c
  master.c
  node.c
  options.c
  path.c
  process.c
  reservation.c
  template.c
  check/checker.c
  check/over_nccl.c
  check/over_tcp.c
  check/partner.c
  check/tester.c
  diagnosis/faulthandler.c
  diagnosis/hangs.c
  diagnosis/hooks.c
  diagnosis/kernel_wait.c
  diagnosis/peer_errors.c
  diagnosis/sampler.c
  gateway/admission.c
  gateway/client.c
  gateway/dump_key.c
  gateway/gateway.c
  gateway/merge.c
  gateway/mpi.c
  gateway/native.c
  gateway/places.c
  gateway/pmi.c
  gateway/pmix.c
  gateway/rejoin.c
  gateway/shared_reads.c
  gateway/tcpstore.c
  gateway/timeouts.c
  gateway/vouchers.c
  gateway/vouching.c
  gateway/window.c
  hardware/hardware.c
  hardware/nvlink.c
  hardware/sharing.c
  hook/hook.c
  hostfile/exports.c
  hostfile/hostfile.c
  hostfile/hosts.c
  hostfile/lines.c
  hostfile/orders.c
  hostfile/remote.c
  hostfile/ssh.c
  mpi/plan.c
  mpi/pmi.c
  mpi/pmix_server.c
  mpi/variables.c
  output/error_file.c
  output/fetch.c
  output/logs.c
  output/outlets.c
  output/output.c
  output/say.c
  output/sink.c
  output/terminal.c
  store/choose.c
  store/host.c
  store/probe.c
  warm/standbys.c
  warm/warmth.c
  witness/permits.c
  witness/queries.c
  workers/crew.c
  workers/failures.c
  workers/keeper.c
  workers/oom.c
  workers/outbox.c
  workers/pause.c
  workers/recipients.c
  workers/reports.c
  workers/shell.c
  workers/survivors.c
  workers/timer_file.c
  workers/watchdog.c
  workers/worker.c
)
target_link_libraries(muster-run PRIVATE muster_backends muster_link PkgConfig::jansson)
if(MUSTER_HAVE_HWLOC)
  target_sources(muster-run PRIVATE hardware/binding.c)
  target_link_libraries(muster-run PRIVATE PkgConfig::muster_HWLOC)
else()
  target_sources(muster-run PRIVATE hardware/binding_absent.c)
endif()
add_dependencies(muster-run musterd)
