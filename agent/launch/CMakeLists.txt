# The parts that do no I/O.
add_library(rdv_launch_logic STATIC
  failure.cpp layout.cpp lines.cpp namespaces.cpp pmi_engine.cpp rank_environment.cpp)
target_link_libraries(rdv_launch_logic PUBLIC rdv_support PRIVATE rdv_uri)

rdv_add_proto(rdv_launch_messages launch.proto)

add_library(rdv_stage STATIC stage_reader.cpp stage_writer.cpp)
target_link_libraries(rdv_stage PUBLIC rdv_support rdv_launch_messages PRIVATE ZLIB::ZLIB)

add_library(rdv_launch STATIC
  capture.cpp
  cards.cpp
  exchange.cpp
  group.cpp
  keeper.cpp
  keeper_process.cpp
  launcher.cpp
  output.cpp
  output_relay.cpp
  pmi_service.cpp
  pmix_server.cpp
  pmix_service.cpp
  program.cpp
  ranks.cpp
  scratch.cpp
  service_names.cpp
  staging.cpp
  torch.cpp
  worlds.cpp
)
target_link_libraries(rdv_launch
  PUBLIC rdv_launch_logic
  PRIVATE rdv_agent rdv_event_loop rdv_proto rdv_stage PkgConfig::pmix Threads::Threads)
