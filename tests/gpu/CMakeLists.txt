# build/gpu is a folder to copy to a machine with GPUs, where ./run tests NCCL for real, and
# ./bench times a mesh's bring-up.
add_executable(bring_up bring_up.c)
target_link_libraries(bring_up PRIVATE muster::muster_static ${CMAKE_DL_LIBS})
set_target_properties(bring_up PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

set(programs musterd muster-run mesh_ranks data_parallel bring_up)
if(TARGET cuda_nccl)
  list(APPEND programs cuda_nccl)
endif()
list(TRANSFORM programs REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE files)
set(bundle ${PROJECT_BINARY_DIR}/gpu)

add_custom_command(
  OUTPUT ${bundle}/run
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pack ${bundle} ${files}
  DEPENDS ${programs} pack run bench bring_up.py ddp.py
  VERBATIM
)
add_custom_target(gpu_bundle ALL DEPENDS ${bundle}/run)

add_test(NAME gpu COMMAND ${bundle}/run)
set_tests_properties(gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 1800)
