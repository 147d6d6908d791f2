add_library(muster_etcd STATIC config.c)
target_link_libraries(muster_etcd PUBLIC muster_core muster_proto)
if(NOT MUSTER_HAVE_CURL)
  target_sources(muster_etcd PRIVATE absent.c)
  return()
endif()

target_sources(muster_etcd PRIVATE
  client.c
  compactor.c
  election.c
  etcd.c
  kv.c
  lease.c
  libcurl.c
  log.c
  login.c
  snapshotter.c
  step_down.c
  transport.c
    checksums.c
  quota.c
)
# libcurl itself is loaded at run time.
target_include_directories(muster_etcd SYSTEM PRIVATE ${muster_CURL_INCLUDE_DIRS})
target_link_libraries(muster_etcd PRIVATE PkgConfig::jansson Threads::Threads ${CMAKE_DL_LIBS})
