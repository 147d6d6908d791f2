# The hook's sources are built in, so that muster-run stays one file.
set(hook ${CMAKE_CURRENT_SOURCE_DIR}/hook)
file(GLOB hook_sources CONFIGURE_DEPENDS ${hook}/*.py)
set_source_files_properties(hook/hook.c PROPERTIES
  COMPILE_DEFINITIONS HOOK_FOLDER="${hook}"
  OBJECT_DEPENDS "${hook_sources}"
)

add_executable(muster-run
  main.c
  main_loop.c
  agent/actions.c
  agent/agent.c
  agent/control.c
  agent/fsm.c
  agent/rendezvous_client.c
  agent/store_events.c
  check/checker.c
  check/over_nccl.c
  check/over_tcp.c
  check/partner.c
  check/tester.c
  config/command.c
  config/flags.c
  config/logs.c
  config/options.c
  diagnosis/faulthandler.c
  diagnosis/hangs.c
  diagnosis/hooks.c
  diagnosis/kernel_wait.c
  diagnosis/peer_errors.c
  diagnosis/sampler.c
  gateway/client.c
  gateway/dump_key.c
  gateway/gateway.c
  gateway/group_ranks.c
  gateway/ident_requester.c
  gateway/ident_responder.c
  gateway/merge.c
  gateway/mpi.c
  gateway/native.c
  gateway/pmi.c
  gateway/pmix.c
  gateway/rejoin.c
  gateway/shared_reads.c
  gateway/tcpstore.c
  gateway/tcpstore_auth.c
  gateway/timeouts.c
  gateway/window.c
  hardware/hardware.c
  hardware/nvlink.c
  hardware/sharing.c
  hook/hook.c
  hostfile/exports.c
  hostfile/hostfile.c
  hostfile/hosts.c
  hostfile/lines.c
  hostfile/remote.c
  hostfile/remote_plan.c
  hostfile/ssh.c
  mpi/plan.c
  mpi/pmi.c
  mpi/pmix_server.c
  mpi/variables.c
  os/listeners.c
  os/path.c
  os/process.c
  os/reservation.c
  os/template.c
  output/error_file.c
  output/fetch.c
  output/output.c
  output/say.c
  output/sink.c
  output/terminal.c
  spawn/redirects.c
  spawn/send_queue.c
  spawn/timer_file.c
  spawn/watchdog.c
  spawn/worker.c
  store/choose.c
  store/host.c
  store/master.c
  store/probe.c
  warm/standby_status.c
  warm/standbys.c
  witness/fencing.c
  witness/witness_rpc.c
  workers/failures.c
  workers/keeper.c
  workers/keeper_process.c
  workers/oom.c
  workers/pause.c
  workers/reports.c
  workers/shell.c
  workers/signal_targets.c
  workers/survivors.c
  workers/worker_group.c
)
target_link_libraries(muster-run PRIVATE muster_backends muster_link PkgConfig::jansson)
if(MUSTER_HAVE_HWLOC)
  target_sources(muster-run PRIVATE hardware/binding.c)
  target_link_libraries(muster-run PRIVATE PkgConfig::muster_HWLOC)
else()
  target_sources(muster-run PRIVATE hardware/binding_absent.c)
endif()
add_dependencies(muster-run musterd)
