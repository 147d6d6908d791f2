# What the library looks for has "muster" in its name, since a parent project shares our cache.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_program(MUSTER_PROTOC_C protoc-c REQUIRED)

# All that libmuster links. The installed CMake package and muster.pc repeat this list.
set(sdk_modules libevent_core>=2.1 libprotobuf-c>=1.3 libssl>=3.0 libcrypto)
pkg_check_modules(muster_sdk_needs REQUIRED IMPORTED_TARGET ${sdk_modules})
pkg_check_modules(muster_protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)

# Sets MUSTER_HAVE_<name> and gives PkgConfig::muster_<name>, or says that `feature` is left out.
function(muster_optional name module feature)
  set(choice MUSTER_WITH_${name})
  set(${choice} AUTO CACHE STRING "Use ${module} for ${feature}: AUTO, ON or OFF")
  string(TOUPPER "${${choice}}" wanted)
  set(MUSTER_HAVE_${name} FALSE PARENT_SCOPE)
  if(NOT wanted)
    message(NOTICE "Leaving out ${feature}: ${choice} is off")
    return()
  endif()
  pkg_check_modules(muster_${name} QUIET IMPORTED_TARGET ${module})
  if(muster_${name}_FOUND)
    set(MUSTER_HAVE_${name} TRUE PARENT_SCOPE)
  elseif(wanted STREQUAL "AUTO")
    message(NOTICE "Leaving out ${feature}: pkg-config finds no ${module}")
  else()
    message(FATAL_ERROR "${choice} is on, but pkg-config finds no ${module}; install its headers")
  endif()
endfunction()

if(MUSTER_PROGRAMS)
  pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson>=2.11)
  pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET sqlite3>=3.31)
  pkg_check_modules(libevent_http REQUIRED libevent_extra>=2.1.12 libevent_openssl)
  muster_optional(CURL libcurl>=7.62 "musterd --etcd")
  muster_optional(HWLOC hwloc>=2.0 "muster-run --numa-binding")
  muster_optional(SYSTEMD libsystemd "socket activation and Type=notify for musterd")
endif()
