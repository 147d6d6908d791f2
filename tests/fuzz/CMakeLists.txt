add_library(muster_fuzz OBJECT fuzz.c)
target_link_libraries(muster_fuzz PUBLIC muster_base)
add_custom_target(fuzzers)

# muster_fuzzer(NAME LIBRARY...) compiles fuzz_NAME.c in every build, so that it cannot fall behind.
# Only the preset `fuzz` has libFuzzer to link it with.
function(muster_fuzzer name)
  if(MUSTER_SANITIZE MATCHES fuzzer)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${name})
    add_test(NAME fuzz_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --briefly ${name})
    set_tests_properties(fuzz_${name} PROPERTIES LABELS fuzz TIMEOUT 300)
  else()
    add_library(fuzz_${name} OBJECT fuzz_${name}.c)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE muster_fuzz ${ARGN})
endfunction()

muster_fuzzer(addresses muster_proto event_extra)
target_sources(fuzz_addresses PRIVATE ${PROJECT_SOURCE_DIR}/server/http/query.c)
muster_fuzzer(meshes muster_layout)
muster_fuzzer(tokens muster_proto)

add_library(muster_fuzz_script STATIC mutation.c script.c)
target_link_libraries(muster_fuzz_script PUBLIC muster_messages)
muster_fuzzer(replies muster_fuzz_script muster_sdk ${CMAKE_DL_LIBS}
  -Wl,--wrap=loop_new,--wrap=event_add,--wrap=socket_connect
  -Wl,--wrap=pthread_create,--wrap=sem_wait,--wrap=pthread_join,--wrap=pthread_cond_wait)

add_library(muster_fuzz_stage STATIC plays.c stage.c)
target_link_libraries(muster_fuzz_stage PUBLIC muster_fuzz_script muster_core)
muster_fuzzer(frames muster_fuzz_stage)
muster_fuzzer(tcpstore muster_fuzz_stage muster_proto)
target_sources(fuzz_tcpstore PRIVATE script_tcpstore.c)
muster_fuzzer(gateway muster_fuzz_stage muster_link -Wl,--wrap=socket_connect)
file(GLOB gateway CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/client/run/gateway/*.c)
target_sources(fuzz_gateway PRIVATE
  script_tcpstore.c ${gateway} ${PROJECT_SOURCE_DIR}/client/run/os/process.c
  ${PROJECT_SOURCE_DIR}/client/run/os/path.c ${PROJECT_SOURCE_DIR}/client/run/mpi/pmi.c)
muster_fuzzer(pmi muster_link)
target_sources(fuzz_pmi PRIVATE ${PROJECT_SOURCE_DIR}/client/run/mpi/pmi.c)
muster_fuzzer(journal muster_fuzz_stage)
target_sources(fuzz_journal PRIVATE ${PROJECT_SOURCE_DIR}/server/journal/archive.c)

if(MUSTER_HAVE_CURL)
  muster_fuzzer(etcd muster_etcd PkgConfig::jansson -Wl,--wrap=http_transport_send,--wrap=nanosleep)
  target_include_directories(fuzz_etcd SYSTEM PRIVATE ${muster_CURL_INCLUDE_DIRS})
endif()
