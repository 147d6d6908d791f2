# Stand-ins for parts of the system, which pytest's tests load with LD_PRELOAD.
foreach(name disk file_server resolver stopped_clock wall_clock)
  add_library(standin_${name} MODULE ${name}.c)
  target_link_libraries(standin_${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(standin_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
endforeach()

# muster-run finds these through LD_LIBRARY_PATH, so they have a folder to themselves.
add_library(standin_gpu_driver MODULE gpu_driver.c)
add_library(standin_level_zero MODULE level_zero.c)
set_target_properties(standin_gpu_driver PROPERTIES OUTPUT_NAME cuda)
set_target_properties(standin_level_zero PROPERTIES OUTPUT_NAME ze_loader)
set_target_properties(standin_gpu_driver standin_level_zero PROPERTIES
  SUFFIX .so.1 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib/gpu_driver)

add_library(standin_nvml MODULE nvml.c)
set_target_properties(standin_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SUFFIX .so.1 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib/nvml)
