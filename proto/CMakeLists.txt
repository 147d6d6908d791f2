set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/proto/muster.pb-c.c ${generated}/proto/muster.pb-c.h
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND ${MUSTER_PROTOC_C} -I ${PROJECT_SOURCE_DIR} --c_out=${generated} proto/muster.proto
  DEPENDS muster.proto
  VERBATIM
)

# Messages and framing know no sockets, which is all that the store's core may see.
add_library(muster_messages STATIC
  ${generated}/proto/muster.pb-c.c
  frame.c
  message.c
  operation.c
  tcpstore.c
  tcpstore_native.c
)
target_include_directories(muster_messages SYSTEM PUBLIC ${generated})
target_link_libraries(muster_messages PUBLIC muster_base PkgConfig::muster_protobuf_c)
set_source_files_properties(${generated}/proto/muster.pb-c.c PROPERTIES COMPILE_OPTIONS -w)

add_library(muster_proto STATIC
  address.c
  backlog.c
  handover.c
  ip.c
  listener.c
  marker.c
  socket.c
  socket_owner.c
  stream.c
  tcpstore_connection.c
  tls.c
  tls_context.c
  token.c
  token_file.c
  token_mask.c
)
target_link_libraries(muster_proto PUBLIC muster_messages PkgConfig::muster_sdk_needs)

if(MUSTER_PROGRAMS)
  add_library(muster_json STATIC json.c)
  target_link_libraries(muster_json PUBLIC muster_messages PkgConfig::jansson)
endif()
