# Holds the build to the layers of docs/architecture.md. A wrong link stops CMake, and a wrong
# #include stops the build before anything is compiled.

file(GLOB_RECURSE layered CONFIGURE_DEPENDS base/*.[ch] proto/*.[ch] server/*.[ch] client/*.[ch])
add_custom_command(
  OUTPUT layers.checked
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_LIST_DIR}/layers/includes.cmake
  COMMAND ${CMAKE_COMMAND} -E touch layers.checked
  DEPENDS cmake/layers/includes.cmake cmake/layers/table.cmake ${layered}
  COMMENT "Checking the layers"
  VERBATIM
)
add_custom_target(muster_layers DEPENDS layers.checked)
add_dependencies(muster_base muster_layers)

# Adds to the list `parts` all that goes into `item`: our source files, and others' libraries.
function(collect_parts item)
  string(REGEX REPLACE "^\\$<(LINK_ONLY|TARGET_OBJECTS):(.*)>$" "\\2" item "${item}")
  if(item IN_LIST seen OR item MATCHES "^::@") # CMake's mark for a link made in another folder.
    return()
  endif()
  list(APPEND seen ${item})
  if(TARGET ${item})
    get_property(imported TARGET ${item} PROPERTY IMPORTED)
  endif()
  if(NOT TARGET ${item} OR imported)
    list(APPEND parts ${item})
  else()
    get_property(folder TARGET ${item} PROPERTY SOURCE_DIR)
    get_property(sources TARGET ${item} PROPERTY SOURCES)
    get_property(links TARGET ${item} PROPERTY LINK_LIBRARIES)
    get_property(passed_on TARGET ${item} PROPERTY INTERFACE_LINK_LIBRARIES)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder} NORMALIZE OUTPUT_VARIABLE path)
      cmake_path(IS_PREFIX PROJECT_BINARY_DIR ${path} generated)
      cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      if(source MATCHES "^\\$<")
        list(APPEND links ${source})
      elseif(NOT generated)
        list(APPEND parts ${path})
      endif()
    endforeach()
    foreach(link IN LISTS links passed_on)
      collect_parts(${link})
    endforeach()
  endif()
  set(parts ${parts} PARENT_SCOPE)
  set(seen ${seen} PARENT_SCOPE)
endfunction()

# Every part of the targets must start with one of ONLY, if that is given, and with none of NEVER.
function(check_links rule)
  cmake_parse_arguments(check "" "" "TARGETS;ONLY;NEVER" ${ARGN})
  list(JOIN check_ONLY "|" only)
  list(JOIN check_NEVER "|" never)
  foreach(target IN LISTS check_TARGETS)
    set(parts "")
    set(seen "")
    if(TARGET ${target})
      collect_parts(${target})
    endif()
    foreach(part IN LISTS parts)
      if((only AND NOT part MATCHES "^(${only})") OR (never AND part MATCHES "^(${never})"))
        message(FATAL_ERROR "Dependencies must run one way:\n ${target} links ${part}, but ${rule}\n"
          "Move the code that needs it to a layer that may use it; see docs/architecture.md.")
      endif()
    endforeach()
  endforeach()
endfunction()

check_links("the core links only base and the messages" TARGETS muster_core
  ONLY base/ proto/ server/core/ PkgConfig::muster_protobuf_c Threads::Threads)
check_links("the server never uses the client" TARGETS musterd NEVER client/)
check_links("the client never uses the server" TARGETS muster-run storectl muster_python
  NEVER server/)
check_links("libmuster links only libevent, protobuf-c and OpenSSL" TARGETS muster
  ONLY base/ proto/ client/ PkgConfig::muster_sdk_needs PkgConfig::muster_protobuf_c
       Threads::Threads dl$)
