add_library(muster_link STATIC
  link/arrival.c
  link/calls.c
  link/credentials.c
  link/dialer.c
  link/environment.c
  link/error.c
  link/link.c
  link/lookup.c
)
target_include_directories(muster_link PUBLIC . include)
target_link_libraries(muster_link PUBLIC muster_proto Threads::Threads)

set(layout_sources sdk/layout.c sdk/layout_family.c sdk/layout_syntax.c sdk/mesh_plan.c)

add_library(muster_sdk OBJECT
  ${layout_sources}
  backends/ccl.c
  backends/cuda.c
  backends/engine.c
  backends/library.c
  backends/nccl.c
  backends/store.c
  backends/ucc.c
  backends/watch.c
  backends/xccl.c
  sdk/alarm.c
  sdk/bootstrap.c
  sdk/bytes.c
  sdk/client.c
  sdk/collective.c
  sdk/comm.c
  sdk/comm_derive.c
  sdk/comm_operations.c
  sdk/coordination.c
  sdk/group.c
  sdk/keys.c
  sdk/mesh.c
  sdk/settings.c
  sdk/split.c
  sdk/status.c
  sdk/world.c
)
target_link_libraries(muster_sdk PUBLIC muster_link)

# What libmuster contains besides muster_sdk, and what it needs from the system.
set(sdk_parts muster_link muster_proto muster_messages muster_base)
set(sdk_system PkgConfig::muster_sdk_needs Threads::Threads ${CMAKE_DL_LIBS})
include(${PROJECT_SOURCE_DIR}/cmake/libmuster.cmake)

if(MUSTER_PYTHON)
  add_subdirectory(python)
endif()
if(NOT MUSTER_PROGRAMS)
  return()
endif()

# muster-run's relay for workers that use libmuster.
add_library(muster_run_relay STATIC
  run/relay.c
  run/relay_merge.c
  run/relay_places.c
)
target_link_libraries(muster_run_relay PUBLIC muster_link)

# Mesh arithmetic, which needs no store.
add_library(muster_layout STATIC ${layout_sources})
target_link_libraries(muster_layout PUBLIC muster_link)

add_subdirectory(storectl)
add_subdirectory(run)
