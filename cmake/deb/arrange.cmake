# Run by cpack on the staged files, to put them where Debian's policy wants them.

set(root ${CPACK_TEMPORARY_DIRECTORY})
set(share ${root}/usr/share)

file(GLOB pages ${share}/man/man*/*)
foreach(page IN LISTS pages)
  execute_process(COMMAND gzip -9n ${page} COMMAND_ERROR_IS_FATAL ANY)
endforeach()
if(EXISTS ${share}/zsh)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
endif()
file(RENAME ${share}/doc/muster/LICENSE ${share}/doc/muster/copyright)
if(EXISTS ${share}/muster/musterd.env)
  file(MAKE_DIRECTORY ${root}/etc/default)
  file(RENAME ${share}/muster/musterd.env ${root}/etc/default/musterd)
endif()
