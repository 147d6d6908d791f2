file(GLOB commands CONFIGURE_DEPENDS commands/*.c)
add_executable(storectl
  cli.c
  discovery.c
  frames.c
  json.c
  main.c
  rank_list.c
  screen.c
  topology_tree.c
  view.c
  ${commands}
)
target_link_libraries(storectl PRIVATE muster_backends muster_json muster_layout muster_link)
