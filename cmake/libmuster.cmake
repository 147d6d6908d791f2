# The two forms of libmuster, from muster_sdk, ${sdk_parts} and ${sdk_system}.

add_library(muster SHARED $<TARGET_OBJECTS:muster_sdk>)
target_link_libraries(muster PRIVATE ${sdk_parts} ${sdk_system})
# A name lookup's thread can outlive its link, so the code must stay mapped.
target_link_options(muster PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set(symbol_versions ${CMAKE_CURRENT_LIST_DIR}/libmuster.map)
target_link_options(muster PRIVATE LINKER:--version-script=${symbol_versions})
set_target_properties(muster PROPERTIES
  SOVERSION ${MUSTER_ABI} LINK_DEPENDS ${symbol_versions})
if(NOT SKBUILD) # In a wheel, each link would become a copy.
  set_target_properties(muster PROPERTIES VERSION ${MUSTER_ABI}.${PROJECT_VERSION})
endif()

# An archive would expose every internal name, so its parts become one object first.
set(prelinked ${CMAKE_CURRENT_BINARY_DIR}/muster.o)
list(TRANSFORM sdk_parts REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE sdk_archives)
add_custom_command(
  OUTPUT ${prelinked}
  COMMAND ${CMAKE_LINKER} -r -o ${prelinked} $<TARGET_OBJECTS:muster_sdk>
          --start-group ${sdk_archives} --end-group
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${prelinked}
  DEPENDS muster_sdk $<TARGET_OBJECTS:muster_sdk> ${sdk_parts}
  COMMAND_EXPAND_LISTS VERBATIM
)
add_library(muster_static STATIC ${prelinked})
target_link_libraries(muster_static INTERFACE ${sdk_system})
set_target_properties(muster_static PROPERTIES
  OUTPUT_NAME muster LINKER_LANGUAGE C ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

foreach(library muster muster_static)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  add_library(muster::${library} ALIAS ${library})
endforeach()
