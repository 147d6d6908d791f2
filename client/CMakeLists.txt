add_library(muster_link STATIC
  link/error.c
)
target_include_directories(muster_link PUBLIC . include)
target_link_libraries(muster_link PUBLIC muster_proto Threads::Threads)
