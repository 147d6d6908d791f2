set(records ${PROJECT_BINARY_DIR}/generated/server/core/records.pb-c)
add_custom_command(
  OUTPUT ${records}.c ${records}.h
  COMMAND ${MUSTER_PROTOC_C} -I ${PROJECT_SOURCE_DIR} --c_out=${PROJECT_BINARY_DIR}/generated
          server/core/records.proto
  DEPENDS records.proto muster_messages
  VERBATIM
)
set_source_files_properties(${records}.c PROPERTIES COMPILE_OPTIONS -w)

# The core links messages only, so it cannot reach a socket or an event loop.
add_library(muster_core STATIC
  ${records}.c
  arrive.c
  batch.c
  budget.c
  call.c
  channel.c
  claim.c
  collective.c
  core.c
  diagnosis.c
  generation.c
  group.c
  history.c
  hold.c
  inquest.c
  intervene.c
  job.c
  journal.c
  key_wait.c
  keys.c
  keyspace.c
  ledger.c
  load.c
  load_generation.c
  loader.c
  lobby.c
  membership.c
  outcome.c
  pace.c
  placement.c
  save.c
  session.c
  split.c
  status.c
  status_diagnosis.c
  status_ranks.c
  status_waits.c
  survey.c
  timer.c
  verdict.c
)
target_link_libraries(muster_core PUBLIC muster_messages)
