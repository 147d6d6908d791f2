pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# What the tests with the label "threads" need, which is all that ThreadSanitizer builds.
add_custom_target(threads_tests)

# muster_test(NAME SOURCES ... LIBRARIES ... [LABELS ...]) makes a cmocka program a ctest test.
# One that exits with 77 counts as skipped.
function(muster_test name)
  cmake_parse_arguments(test "" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} PkgConfig::cmocka)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS "${test_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT 300)
  if(threads IN_LIST test_LABELS)
    add_dependencies(threads_tests ${name})
  endif()
  if(CMAKE_CROSSCOMPILING_EMULATOR)
    set_tests_properties(${name} PROPERTIES TIMEOUT 900)
  endif()
endfunction()

add_library(muster_harness STATIC support/harness.c)
target_compile_definitions(muster_harness PRIVATE MUSTERD_PATH="$<TARGET_FILE:musterd>")
target_link_libraries(muster_harness PUBLIC muster muster_link)
add_dependencies(muster_harness musterd)

add_library(muster_allocations STATIC support/allocations.c)
target_link_libraries(muster_allocations PUBLIC muster_base)
# The archive may be searched before any caller is linked, hence -u.
target_link_options(muster_allocations INTERFACE LINKER:-u,__wrap_malloc
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=strdup,--wrap=strndup)

add_subdirectory(bench)
add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(standins)
add_subdirectory(integration/launcher)
add_subdirectory(integration)
add_subdirectory(integration/mesh)
add_subdirectory(security)
add_subdirectory(starved)
add_subdirectory(gpu)
add_subdirectory(fuzz)
