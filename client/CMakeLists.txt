# What every part of the client may use. It knows no wire.
add_library(muster_common STATIC common/subprocess.c common/error.c common/gpus.c)
target_include_directories(muster_common PUBLIC . include)
target_link_libraries(muster_common PUBLIC muster_base ${CMAKE_DL_LIBS})

add_library(muster_link STATIC
  link/arrival.c
  link/calls.c
  link/credentials.c
  link/dialer.c
  link/environment.c
  link/handshake.c
  link/heartbeat.c
  link/identity.c
  link/topology.c
  link/link.c
  link/lookup.c
)
target_link_libraries(muster_link PUBLIC muster_common muster_proto Threads::Threads)

set(layout_sources
  layout/best_mesh.c
  layout/axis_groups.c
  layout/layout.c
  layout/mesh_plan.c
  layout/network.c
  layout/pairing.c
  layout/levels.c
  layout/syntax.c
)

# Apart from the SDK, so that storectl's link proves that they call nothing of it.
add_library(muster_backends STATIC
  backends/backend.c
  backends/ccl.c
  backends/cuda.c
  backends/cudart.c
  backends/engine.c
  backends/fallback.c
  backends/library.c
  backends/nccl.c
  backends/nccl_setting.c
  backends/store.c
  backends/timing.c
  backends/ucc.c
  backends/watchdog.c
  backends/xccl.c
)
target_link_libraries(muster_backends PUBLIC muster_common Threads::Threads)

add_library(muster_sdk OBJECT
  ${layout_sources}
  sdk/health.c
  sdk/bootstrap.c
  sdk/bytes.c
  sdk/io_thread.c
  sdk/collective.c
  sdk/comm.c
  sdk/comm_close.c
  sdk/comm_split.c
  sdk/comm_operations.c
  sdk/coordination.c
  sdk/device_claims.c
  sdk/ping_pong.c
  sdk/group.c
  sdk/group_watchdog.c
  sdk/keys.c
  sdk/link_report.c
  sdk/mesh.c
  sdk/profile.c
  sdk/settings.c
  sdk/split.c
  sdk/status.c
  sdk/store_oob.c
  sdk/unique_ids.c
  sdk/world.c
)
target_link_libraries(muster_sdk PUBLIC muster_backends muster_link)

# What libmuster contains besides muster_sdk, and what it needs from the system.
set(sdk_parts muster_backends muster_link muster_common muster_proto muster_messages muster_base)
set(sdk_system PkgConfig::muster_sdk_needs Threads::Threads ${CMAKE_DL_LIBS})
include(${PROJECT_SOURCE_DIR}/cmake/libmuster.cmake)

if(MUSTER_PYTHON)
  add_subdirectory(python)
endif()
if(NOT MUSTER_PROGRAMS)
  return()
endif()

# Mesh arithmetic, which needs no store.
add_library(muster_layout STATIC ${layout_sources})
target_link_libraries(muster_layout PUBLIC muster_common)

add_subdirectory(storectl)
add_subdirectory(run)
