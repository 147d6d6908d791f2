# The SDK against a real musterd, with ranks as threads.
foreach(topic collectives coordination join keys reconnect split split_vectors)
  muster_test(test_${topic} SOURCES test_${topic}.c LIBRARIES muster_harness LABELS integration threads)
endforeach()
target_compile_definitions(test_split_vectors PRIVATE VECTORS="${PROJECT_SOURCE_DIR}/tests/vectors")
