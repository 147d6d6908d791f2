add_library(muster_starvation OBJECT starvation.c)
target_link_libraries(muster_starvation PUBLIC muster_allocations muster_proto)

# musterd's own objects, linked once more.
add_executable(musterd-starved $<TARGET_OBJECTS:musterd>)
get_target_property(libraries musterd LINK_LIBRARIES)
target_link_libraries(musterd-starved PRIVATE muster_starvation ${libraries})

add_executable(test_starved test_starved.c tour.c)
target_link_libraries(test_starved PRIVATE
  muster_starvation muster_static muster_harness PkgConfig::cmocka)
target_compile_definitions(test_starved PRIVATE
  STARVED_MUSTERD_PATH="$<TARGET_FILE:musterd-starved>"
  EVERY_KIND_OF_RECORD="${PROJECT_SOURCE_DIR}/tests/compatibility/releases/1.0.0/sqlite/data")
add_dependencies(test_starved musterd-starved)
set_target_properties(musterd-starved test_starved PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# Only this build sees leaks. `./dev campaign allocations` leaves none out.
if(MUSTER_SANITIZE MATCHES address)
  add_test(NAME test_starved COMMAND test_starved 5)
  set_tests_properties(test_starved PROPERTIES TIMEOUT 300 COST 100)
endif()
