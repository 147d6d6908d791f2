add_subdirectory(etcd)

add_library(muster_journal STATIC
  archive.c
  driver.c
  folder.c
  rescue.c
  room.c
  sqlite.c
)
target_link_libraries(muster_journal PUBLIC muster_core muster_etcd muster_proto Threads::Threads PRIVATE PkgConfig::sqlite)
