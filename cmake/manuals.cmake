# Manual pages and shell completions, made from what each program prints for --help, so that they
# cannot drift from it. They land in share/, laid out as they are installed.

find_program(MUSTER_AWK NAMES awk mawk gawk)
if(NOT MUSTER_AWK OR CMAKE_CROSSCOMPILING)
  message(STATUS "Left out: manual pages and completions, which need awk and a native build")
  return()
endif()

set(MUSTER_MANUALS ${PROJECT_BINARY_DIR}/share)
string(TIMESTAMP today %Y-%m-%d UTC) # Or SOURCE_DATE_EPOCH.

function(muster_manual program section purpose)
  set(writers ${PROJECT_SOURCE_DIR}/cmake/manuals)
  set(help ${PROJECT_BINARY_DIR}/generated/${program}.help)
  add_custom_command(OUTPUT ${help} COMMAND ${program} --help > ${help} DEPENDS ${program})
  set(forms man bash zsh fish)
  set(paths
    man/man${section}/${program}.${section}
    bash-completion/completions/${program}
    zsh/site-functions/_${program}
    fish/vendor_completions.d/${program}.fish)
  list(TRANSFORM paths PREPEND ${MUSTER_MANUALS}/)
  foreach(form path IN ZIP_LISTS forms paths)
    cmake_path(GET path PARENT_PATH folder)
    add_custom_command(OUTPUT ${path}
      COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
      COMMAND ${MUSTER_AWK} -v version=${PROJECT_VERSION} -v date=${today} -v section=${section}
              -v purpose=${purpose}
              -f ${writers}/help.awk -f ${writers}/${form}.awk ${help} > ${path}
      DEPENDS ${help} ${writers}/help.awk ${writers}/${form}.awk
      VERBATIM)
  endforeach()
  add_custom_target(${program}_manual ALL DEPENDS ${paths})
endfunction()

muster_manual(musterd 8 "the store of Muster, a rendezvous service for distributed training")
muster_manual(muster-run 1 "launch the workers of a distributed training job")
muster_manual(storectl 1 "see why a distributed training job is stuck, and act on it")
