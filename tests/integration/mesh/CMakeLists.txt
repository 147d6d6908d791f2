add_executable(mesh_ranks comms.c faults.c main.c meshes.c)
target_include_directories(mesh_ranks PRIVATE ${PROJECT_SOURCE_DIR}/client)
target_link_libraries(mesh_ranks PRIVATE muster::muster_static muster_proto)
set_target_properties(mesh_ranks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(standin standin_nccl standin_old_nccl)
  add_library(${standin} MODULE ../../standins/cuda.c ../../standins/nccl.c)
  target_include_directories(${standin} PRIVATE ${PROJECT_SOURCE_DIR}/client ${PROJECT_SOURCE_DIR}/client/include)
  # TSan cannot see the lock under which libc frees a detached thread's dynamic TLS.
  target_compile_options(${standin} PRIVATE -ftls-model=initial-exec)
  target_link_libraries(${standin} PRIVATE muster_proto)
  set_target_properties(${standin} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
endforeach()
target_compile_definitions(standin_old_nccl PRIVATE STANDIN_OLD)

# Eight ranks as threads of one process, where the sanitizers see them all. pytest has the rest.
function(mesh_test name backend)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME ${name} COMMAND sh -c [[rm -rf "$0" && mkdir "$0" && exec "$@"]] ${folder}
    $<TARGET_FILE:muster-run> --no-python $<TARGET_FILE:mesh_ranks> --threads 8 ${ARGN}
    views layouts names refusals axes operations splits pairs)
  set(standin $<TARGET_FILE:standin_nccl>)
  set_tests_properties(${name} PROPERTIES LABELS "integration;threads" TIMEOUT 300 ENVIRONMENT
    "MUSTER_BACKEND=${backend};MUSTER_TIMEOUT=60;STANDIN_FOLDER=${folder};MUSTER_NCCL_LIBRARY=${standin};MUSTER_CUDA_LIBRARY=${standin}")
endfunction()

mesh_test(mesh_on_store store abort)
mesh_test(mesh_on_standin_nccl nccl)
mesh_test(mesh_on_nonblocking_standin_nccl nccl --nonblocking --ranks-per-id 3)
