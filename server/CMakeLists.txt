# The core links messages only, so it cannot reach a socket or an event loop.
add_library(muster_core STATIC
  core/arrive.c
  core/call.c
  core/channel.c
  core/claim.c
  core/collective.c
  core/core.c
  core/diagnosis.c
  core/generation.c
  core/group.c
  core/job.c
  core/key_wait.c
  core/keys.c
  core/keyspace.c
  core/lobby.c
  core/membership.c
  core/outcome.c
  core/placement.c
  core/session.c
  core/split.c
  core/status.c
  core/timer.c
  core/verdict.c
)
target_link_libraries(muster_core PUBLIC muster_messages)

add_executable(musterd
  main.c
  net/native.c
  net/server.c
  net/torch.c
  options.c
)
target_link_libraries(musterd PRIVATE muster_core muster_proto)
