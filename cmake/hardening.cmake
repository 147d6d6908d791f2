# What makes a memory error harder to exploit. tests/security/test_hardening.py reads the result.

include(CheckCCompilerFlag)
include(CheckPIESupported)
check_pie_supported() # Without this call, CMake does not link programs with -pie.

add_compile_options(-fstack-protector-strong)
add_link_options(LINKER:-z,relro LINKER:-z,now LINKER:-z,noexecstack)

# Each is missing from some compiler or processor.
foreach(flag -fstack-clash-protection -fcf-protection=full -mbranch-protection=standard)
  string(MAKE_C_IDENTIFIER "MUSTER_HAVE${flag}" supported)
  check_c_compiler_flag("-Werror ${flag}" ${supported})
  if(${supported})
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:${flag}>")
  endif()
endforeach()

# It needs an optimiser, and hides calls from the sanitizers. A packager's own choice stands.
if(NOT MUSTER_SANITIZE AND NOT CMAKE_C_FLAGS MATCHES "_FORTIFY_SOURCE")
  set(fortified "$<CONFIG:Release,RelWithDebInfo,MinSizeRel>")
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_C_COMPILER_VERSION VERSION_LESS 12)
    set(level 2)
  else()
    set(level 3)
  endif()
  add_compile_options("$<${fortified}:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=${level}>")
endif()
