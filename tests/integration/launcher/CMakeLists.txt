add_executable(threaded_worker threaded_worker.c)
target_link_libraries(threaded_worker PRIVATE muster Threads::Threads)
set_target_properties(threaded_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
