add_library(muster_sim OBJECT client.c collectives.c keys.c main.c network.c sim.c store.c workload.c)
target_link_libraries(muster_sim PUBLIC muster_standin_journal)

function(simulator name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE muster_sim)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

simulator(muster-sim)
if(MUSTER_SANITIZE)
  add_test(NAME simulator COMMAND muster-sim 300)
  return()
endif()
add_test(NAME simulator COMMAND muster-sim)

# Links the simulator with one file of the core gone wrong, and expects `check` to notice.
function(plant bug check file right wrong)
  set(source ${PROJECT_SOURCE_DIR}/server/core/${file})
  add_custom_command(
    OUTPUT ${bug}.c
    COMMAND ${CMAKE_COMMAND} -DSOURCE=${source} -DTARGET=${bug}.c "-DRIGHT=${right}"
            "-DWRONG=${wrong}" -P ${CMAKE_CURRENT_SOURCE_DIR}/plant.cmake
    DEPENDS ${source} plant.cmake
    VERBATIM
  )
  set_source_files_properties(${bug}.c PROPERTIES COMPILE_OPTIONS "-w;-O0;-g0")
  simulator(sim-${bug} ${bug}.c)
  add_test(NAME simulator_catches_${bug} COMMAND sim-${bug} --expect ${check})
endfunction()

plant(overlapping_ranks ranks members/placement.c "owners[first + i] =" "owners[first] =")
plant(release_one_short early groups/channel.c
  "else if (instance->arrived + instance->excused == channel->size)"
  "else if (instance->arrived + (instance->kind == 0) >= channel->size)")
plant(forgotten_failures agree groups/channel.c "if (channel->has_failed)" "if (false)")
plant(failure_heard_twice agree groups/channel.c "if (instance->channel->heard_count > 0)" "if (false)")
plant(reply_before_commit survive call.c "ledger_ticket(&session->core->ledger)" "0")
plant(outcomes_not_stored once call.c "call->kept && session_is_durable(session)" "false")
plant(late_hello_accepted once hello.c "request->id < session->hello_id" "false")
plant(no_deadlines ends call.c "timeout_ms != WAIT_FOREVER" "false")
plant(unfenced_reads fresh core.c "= config->durability" "= MIN(config->durability, CORE_DURABLE)")
plant(short_leases lease session.c "MAX(lease_ms, SHORTEST_LEASE_MS)" "lease_ms / 2")
plant(leaked_items journal keys/keyspace.c "record_drop(ledger_of(entry->space), &item->record)"
  "record_disown(&item->record)")
plant(kinds_confused sane groups/arrive.c "arrive->kind != instance->kind" "arrive->kind == instance->kind")
