# The SDK against a real musterd, with ranks as threads.
foreach(topic collectives coordination join keys reconnect split split_vectors)
  muster_test(test_${topic} SOURCES test_${topic}.c LIBRARIES muster_harness LABELS integration threads)
endforeach()
# The sanitizers hold freed memory back, so only a plain build can show that it stays flat.
if(NOT MUSTER_SANITIZE)
  muster_test(test_memory SOURCES test_memory.c LIBRARIES muster_harness LABELS integration)
  set_tests_properties(test_memory PROPERTIES COST 100) # The longest starts first.
endif()
target_compile_definitions(test_split_vectors PRIVATE VECTORS="${PROJECT_SOURCE_DIR}/tests/vectors")
