add_executable(storectl
  invocation.c
  json.c
  keys.c
  main.c
  mesh.c
  status.c
)
target_link_libraries(storectl PRIVATE muster_layout muster_link muster_json)
