add_library(muster_sim OBJECT client.c collectives.c keys.c main.c network.c runner.c sim.c
  store.c workload.c)
target_link_libraries(muster_sim PUBLIC muster_standin_journal)

set(run ${PROJECT_SOURCE_DIR}/client/run)
add_library(muster_sim_agent STATIC
  ${run}/agent/actions.c ${run}/agent/agent.c ${run}/agent/fsm.c ${run}/agent/rendezvous_client.c
  ${run}/agent/store_events.c ${run}/witness/fencing.c ${run}/witness/witness_rpc.c)
target_link_libraries(muster_sim_agent PUBLIC muster_link)

add_library(muster_sim_launchers OBJECT runner.c launchers/absent.c launchers/checks.c
  launchers/loop.c launchers/main.c launchers/scenario.c launchers/sockets.c launchers/store.c
  launchers/workers.c)
target_link_libraries(muster_sim_launchers PUBLIC muster_sim_agent muster_standin_journal)
# The stand-ins come first, and so win over the libraries' own functions.
target_link_options(muster_sim_launchers INTERFACE LINKER:--allow-multiple-definition)

function(simulator name library)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ${library})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

simulator(muster-sim muster_sim)
simulator(muster-sim-launchers muster_sim_launchers)
if(MUSTER_SANITIZE)
  add_test(NAME simulator COMMAND muster-sim 300)
  add_test(NAME simulator_of_launchers COMMAND muster-sim-launchers 600)
  return()
endif()
add_test(NAME simulator COMMAND muster-sim)
add_test(NAME simulator_of_launchers COMMAND muster-sim-launchers)

# Makes BUG.c, which is one file under `folder` gone wrong.
function(copy_with_bug bug file right wrong)
  set(source ${PROJECT_SOURCE_DIR}/${folder}/${file})
  add_custom_command(
    OUTPUT ${bug}.c
    COMMAND ${CMAKE_COMMAND} -DSOURCE=${source} -DTARGET=${bug}.c "-DRIGHT=${right}"
            "-DWRONG=${wrong}" -P ${CMAKE_CURRENT_SOURCE_DIR}/plant.cmake
    DEPENDS ${source} plant.cmake
    VERBATIM
  )
  set_source_files_properties(${bug}.c PROPERTIES COMPILE_OPTIONS "-w;-O0;-g0")
endfunction()

# Links the simulator `library` with such a file, and expects `check` to notice.
function(plant bug check file right wrong)
  copy_with_bug(${bug} ${file} "${right}" "${wrong}")
  simulator(sim-${bug} ${library} ${bug}.c)
  add_test(NAME simulator_catches_${bug} COMMAND sim-${bug} --expect ${check})
endfunction()

set(library muster_sim)
set(folder server/core)
plant(overlapping_ranks ranks members/placement.c "owners[first + i] =" "owners[first] =")
plant(release_one_short early groups/channel.c
  "else if (instance->arrived + instance->excused == channel->size)"
  "else if (instance->arrived + (instance->kind == 0) >= channel->size)")
plant(forgotten_failures agree groups/channel.c "if (channel->has_failed)" "if (false)")
plant(failure_heard_twice agree groups/channel.c "if (instance->channel->seen_count > 0)" "if (false)")
plant(reply_before_commit survive call.c "writeback_ticket(&session->core->writeback)" "0")
plant(outcomes_not_stored once call.c "call->kept && session_is_durable(session)" "false")
plant(late_hello_accepted once hello.c "request->id < session->hello_id" "false")
plant(no_deadlines ends call.c "timeout_ms != WAIT_FOREVER" "false")
plant(unfenced_reads fresh core.c "= config->durability" "= MIN(config->durability, CORE_DURABLE)")
plant(short_leases lease session.c "MAX(lease_ms, SHORTEST_LEASE_MS)" "lease_ms / 2")
plant(leaked_items journal keys/keyspace.c "record_drop(writeback_of(entry->space), &item->record)"
  "record_disown(&item->record)")
plant(kinds_confused sane groups/arrive.c "arrive->kind != instance->kind" "arrive->kind == instance->kind")

# For the check of real gateways' histories to catch.
copy_with_bug(no_recalls keys/read_leases.c "!timer_is_set(&leases->expiry)" "true")
simulator(musterd-no-recalls $<TARGET_PROPERTY:musterd,LINK_LIBRARIES> no_recalls.c
  $<TARGET_OBJECTS:musterd>)

set(library muster_sim_launchers)
plant(hasty_store way members/liveness.c "session->lease_ms < DEFAULT_LEASE_MS" "session != NULL")
plant(runs_forgotten rerun members/run.c "if (participant->run == 0 ||" "if (true ||")
plant(spares_fail alike members/run.c "return usable ||" "return")
plant(survivors_in_any_world survivors members/survivors.c "survivors->world_size != generation->size" "false")
set(folder client/run)
plant(promises_broken holders agent/fsm.c "fsm->fencing.promised_until_ms)" "0)")
plant(permits_too_long holders witness/fencing.c "renewed_ms + fencing->lease_ms -"
  "renewed_ms + 2 * fencing->lease_ms -")
plant(witnesses_not_asked unharmed agent/fsm.c "return ACTION_ASK_WITNESSES" "return ACTION_WAIT")
