add_executable(threaded_worker threaded_worker.c)
target_link_libraries(threaded_worker PRIVATE muster Threads::Threads)
set_target_properties(threaded_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# muster-run's own objects, under another main().
get_target_property(libraries muster-run LINK_LIBRARIES)
foreach(topic keeper reports)
  muster_test(test_${topic} LABELS integration LIBRARIES ${libraries} muster_harness
    SOURCES test_${topic}.c "$<FILTER:$<TARGET_OBJECTS:muster-run>,EXCLUDE,/main\\.c>")
endforeach()
target_link_options(test_keeper PRIVATE LINKER:--wrap=execv)
target_link_libraries(test_reports PRIVATE muster_allocations)
