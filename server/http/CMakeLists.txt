file(GLOB page CONFIGURE_DEPENDS page/*.css page/*.html page/*.js page/*.svg)
add_custom_command(
  OUTPUT assets.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=assets.c "-DFILES=${page}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${page}
  VERBATIM
)

add_library(muster_http OBJECT
  ${CMAKE_CURRENT_BINARY_DIR}/assets.c
  client.c
  http.c
  local_request.c
  metrics.c
  query.c
  routes.c
)
# pkg-config adds the all-in-one libevent, which would be a second copy of libevent_core.
list(FILTER libevent_http_LINK_LIBRARIES INCLUDE REGEX "event_(extra|openssl)")
target_link_libraries(muster_http PUBLIC muster_json muster_proto ${libevent_http_LINK_LIBRARIES})
