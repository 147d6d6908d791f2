# Stand-ins for parts of the system, which pytest's tests load with LD_PRELOAD.
foreach(name resolver wall_clock)
  add_library(standin_${name} MODULE ${name}.c)
  target_link_libraries(standin_${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(standin_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
endforeach()
