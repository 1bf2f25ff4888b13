# What runs in a step's PMIx server, beside the PMIx library.
add_library(rdv_pmix_library STATIC
  callbacks.cpp
  launcher_connection.cpp
  name_callbacks.cpp
  registration.cpp
  values.cpp
  spawn_callback.cpp
  connections.cpp
  group_callbacks.cpp
  loaded_library.cpp
  query_callbacks.cpp
  ranks_library.cpp
  saved_topology.cpp
)
target_link_libraries(rdv_pmix_library PRIVATE rdv_launch_logic rdv_launch_messages rdv_process_messages PkgConfig::hwloc PkgConfig::pmix Threads::Threads)
