add_subdirectory(etcd)

add_library(muster_journal STATIC
  archive.c
  disk_space.c
  folder.c
  salvage_folder.c
  sqlite.c
  thread.c
)
target_link_libraries(muster_journal PUBLIC muster_core muster_etcd muster_proto Threads::Threads PRIVATE PkgConfig::sqlite)
