set(records ${PROJECT_BINARY_DIR}/generated/server/core/records/records.pb-c)
add_custom_command(
  OUTPUT ${records}.c ${records}.h
  COMMAND ${MUSTER_PROTOC_C} -I ${PROJECT_SOURCE_DIR} --c_out=${PROJECT_BINARY_DIR}/generated
          server/core/records/records.proto
  DEPENDS records/records.proto muster_messages
  VERBATIM
)
set_source_files_properties(${records}.c PROPERTIES COMPILE_OPTIONS -w)

# The core links messages only, so it cannot reach a socket or an event loop.
add_library(muster_core STATIC
  ${records}.c
  batch.c
  budget.c
  call.c
  core.c
  hello.c
  hold.c
  intervene.c
  job.c
  journal.c
  outcome.c
  peer.c
  request.c
  session.c
  timer.c
  groups/arrive.c
  groups/channel.c
  groups/collective.c
  groups/group.c
  groups/split.c
  keys/key_wait.c
  keys/keys.c
  keys/keyspace.c
  keys/read_leases.c
  members/admission.c
  members/checks.c
  members/generation.c
  members/identity.c
  members/liveness.c
  members/master.c
  members/membership.c
  members/pairing.c
  members/participant.c
  members/placement.c
  members/rendezvous.c
  members/rendezvous_report.c
  members/run.c
  members/spares.c
  members/survivors.c
  members/suspects.c
  members/verdict.c
  members/witnesses.c
  records/damage.c
  records/load.c
  records/load_generation.c
  records/loader.c
  records/salvage.c
  records/save.c
  records/writeback.c
  status/diagnosis.c
  status/fault.c
  status/history.c
  status/inspection.c
  status/link_maps.c
  status/links.c
  status/parts.c
  status/rank_states.c
  status/ranks.c
  status/recovery.c
  status/samples.c
  status/stacks.c
  status/stalls.c
  status/status.c
  status/stragglers.c
  status/timings.c
  status/wait_graph.c
  status/wait_report.c
  status/waits.c
)
target_link_libraries(muster_core PUBLIC muster_messages)
