# Manual pages and shell completions, in share/ as they are installed. Both follow what each program
# prints for --help: help2man reads it during the build, and the shells read it at the tab key.

set(MUSTER_MANUALS ${PROJECT_BINARY_DIR}/share)
find_program(MUSTER_HELP2MAN help2man)
if(NOT MUSTER_HELP2MAN OR CMAKE_CROSSCOMPILING)
  message(STATUS "Left out: manual pages, which need help2man and a native build")
endif()

function(muster_manual program section purpose)
  file(CONFIGURE OUTPUT ${MUSTER_MANUALS}/bash-completion/completions/${program}
    CONTENT "complete -F _longopt ${program}\n")
  file(CONFIGURE OUTPUT ${MUSTER_MANUALS}/zsh/site-functions/_${program}
    CONTENT "#compdef ${program}\n_gnu_generic\n")
  file(MAKE_DIRECTORY ${MUSTER_MANUALS}/man/man${section})
  if(MUSTER_HELP2MAN AND NOT CMAKE_CROSSCOMPILING)
    set(page ${MUSTER_MANUALS}/man/man${section}/${program}.${section})
    add_custom_command(OUTPUT ${page}
      COMMAND ${MUSTER_HELP2MAN} --no-info --section=${section} --name=${purpose} --output=${page}
              $<TARGET_FILE:${program}>
      DEPENDS ${program}
      VERBATIM)
    add_custom_target(${program}_manual ALL DEPENDS ${page})
  endif()
endfunction()

muster_manual(musterd 8 "the store of Muster, a rendezvous service for distributed training")
muster_manual(muster-run 1 "launch the workers of a distributed training job")
muster_manual(storectl 1 "see why a distributed training job is stuck, and act on it")
