add_executable(storectl
  backup.c
  doctor.c
  doctor_machine.c
  doctor_store.c
  events.c
  flags.c
  input.c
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
# `doctor` tries the SDK's own backends.
target_link_libraries(storectl PRIVATE muster_sdk muster_json ${CMAKE_DL_LIBS})
