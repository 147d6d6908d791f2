add_executable(storectl
  events.c
  flags.c
  intervene.c
  invocation.c
  json.c
  keys.c
  main.c
  members.c
  mesh.c
  screen.c
  status.c
  tables.c
  token.c
  view.c
)
target_link_libraries(storectl PRIVATE muster_layout muster_link muster_json)
