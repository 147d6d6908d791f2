# The core links messages only, so it cannot reach a socket or an event loop.
add_library(muster_core STATIC
  arrive.c
  batch.c
  call.c
  channel.c
  claim.c
  collective.c
  core.c
  diagnosis.c
  generation.c
  group.c
  job.c
  key_wait.c
  keys.c
  keyspace.c
  lobby.c
  membership.c
  outcome.c
  placement.c
  session.c
  split.c
  status.c
  timer.c
  verdict.c
)
target_link_libraries(muster_core PUBLIC muster_messages)
