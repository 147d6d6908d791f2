add_executable(mesh_ranks comms.c faults.c losses.c main.c meshes.c)
target_include_directories(mesh_ranks PRIVATE ${PROJECT_SOURCE_DIR}/client)
target_link_libraries(mesh_ranks PRIVATE muster::muster_static muster_proto)
set_target_properties(mesh_ranks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(standin standin_nccl standin_old_nccl)
  add_library(${standin} MODULE ../../standins/cuda.c ../../standins/nccl.c
    ../../standins/streams.c)
  target_include_directories(${standin} PRIVATE ${PROJECT_SOURCE_DIR}/client ${PROJECT_SOURCE_DIR}/client/include)
  # TSan cannot see the lock under which libc frees a detached thread's dynamic TLS.
  target_compile_options(${standin} PRIVATE -ftls-model=initial-exec)
  target_link_libraries(${standin} PRIVATE muster_proto)
  set_target_properties(${standin} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
endforeach()
target_compile_definitions(standin_old_nccl PRIVATE STANDIN_OLD)

# These run under every sanitizer. pytest has the rest.
add_dependencies(threads_tests muster-run mesh_ranks standin_nccl)
function(mesh_test name backend)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME ${name} COMMAND sh -c [[rm -rf "$0" && mkdir "$0" && exec "$@"]] ${folder}
    $<TARGET_FILE:muster-run> --no-python ${ARGN})
  set(standin $<TARGET_FILE:standin_nccl>)
  set_tests_properties(${name} PROPERTIES LABELS "integration;threads" TIMEOUT 300 ENVIRONMENT
    "MUSTER_BACKEND=${backend};MUSTER_TIMEOUT=60;STANDIN_FOLDER=${folder};MUSTER_NCCL_LIBRARY=${standin};MUSTER_CUDA_LIBRARY=${standin}")
endfunction()

# Eight ranks as threads of one process, where the sanitizers see them all.
set(threads $<TARGET_FILE:mesh_ranks> --threads 8)
set(scenarios views layouts names refusals axes operations splits pairs)
mesh_test(mesh_on_store store ${threads} abort ${scenarios})
mesh_test(mesh_on_standin_nccl nccl ${threads} ${scenarios})
mesh_test(mesh_on_nonblocking_standin_nccl nccl ${threads} --nonblocking --ranks-per-id 3 ${scenarios})

foreach(scenario loss_in_init loss_in_connect loss_in_allreduce loss_in_shrink loss_in_free alarm)
  mesh_test(mesh_${scenario} nccl
    --nproc-per-node 4 --keep-survivors $<TARGET_FILE:mesh_ranks> ${scenario})
  set(survivors 3)
  if(scenario STREQUAL loss_in_shrink)
    set(survivors 2)
  endif()
  string(REPEAT "is done.*" ${survivors} all_done)
  set_tests_properties(mesh_${scenario} PROPERTIES PASS_REGULAR_EXPRESSION "${all_done}"
    FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error|Assertion|last error")
endforeach()
