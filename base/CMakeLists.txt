add_library(muster_base STATIC
  arena.c
  array.c
  blob.c
  cgroup.c
  flags.c
  hash.c
  log.c
  memory_counter.c
  parse.c
  random.c
  ranks.c
  repeats.c
  spool.c
  table.c
  text.c
  variables.c
)
target_include_directories(muster_base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(muster_base PUBLIC Threads::Threads)
