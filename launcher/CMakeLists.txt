# The parts that do no I/O.
add_library(rdv_launch_logic STATIC
  failure.cpp placement/layout.cpp output/lines.cpp namespaces.cpp pmi/pmi_engine.cpp process/rank_environment.cpp)
target_link_libraries(rdv_launch_logic PUBLIC rdv_support PRIVATE rdv_uri)

rdv_add_proto(rdv_launch_messages launch.proto)

add_subdirectory(files)

add_library(rdv_launch STATIC
  output/capture.cpp
  cards.cpp
  pmix/exchange.cpp
  group.cpp
  process/keeper.cpp
  process/keeper_process.cpp
  launcher.cpp
  output/output.cpp
  output/output_relay.cpp
  pmi/pmi_service.cpp
  pmix/pmix_server.cpp
  pmix/pmix_service.cpp
  process/program.cpp
  process/ranks.cpp
  process/scratch.cpp
  service_names.cpp
  files/staging.cpp
  process/torch.cpp
  pmix/worlds.cpp
)
target_link_libraries(rdv_launch
  PUBLIC rdv_launch_logic
  PRIVATE rdv_link rdv_event_loop rdv_proto rdv_launch_messages rdv_stage PkgConfig::pmix Threads::Threads)
