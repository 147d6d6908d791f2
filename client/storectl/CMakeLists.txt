add_executable(storectl
  flags.c
  input.c
  invocation.c
  json.c
  main.c
  screen.c
  view.c
  commands/backup.c
  commands/doctor.c
  commands/doctor_machine.c
  commands/doctor_store.c
  commands/events.c
  commands/intervene.c
  commands/keys.c
  commands/members.c
  commands/mesh.c
  commands/restore.c
  commands/salvage.c
  commands/status.c
  commands/tables.c
  commands/token.c
)
# `doctor` tries the SDK's own backends.
target_link_libraries(storectl PRIVATE muster_sdk muster_json ${CMAKE_DL_LIBS})
