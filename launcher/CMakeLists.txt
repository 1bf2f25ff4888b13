# The parts that do no I/O.
add_library(rdv_launch_logic STATIC
  process/life_cycle.cpp placement/layout.cpp output/lines.cpp pmi/pmi_engine.cpp
  process/rank_environment.cpp placement/shares.cpp placement/topology.cpp
  node/node_life.cpp step/step_life.cpp step/step_options.cpp
  placement/apps.cpp pmi/pmi2_requests.cpp pmi/pmi2_wire.cpp pmi/key_space.cpp pmi/barriers.cpp
  allocation/allocation.cpp pmi/spawn_command.cpp output/last_lines.cpp pmix/endpoint_exchange.cpp)
target_link_libraries(rdv_launch_logic PUBLIC rdv_job_scripts rdv_launch_messages rdv_ompi rdv_status)
file(RELATIVE_PATH stand_ins_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/rdv/stand-ins)
target_compile_definitions(rdv_launch_logic PRIVATE RDV_STAND_INS_FROM_PROGRAMS="${stand_ins_from_programs}")

add_library(rdv_hardware STATIC placement/hardware.cpp)
target_link_libraries(rdv_hardware PUBLIC rdv_support PRIVATE PkgConfig::hwloc)

rdv_add_proto(rdv_launch_messages launch.proto)
rdv_add_proto(rdv_process_messages process/process.proto)

add_subdirectory(files)
add_subdirectory(inspection)
add_subdirectory(ompi_plugin)
add_subdirectory(pmix/library)

add_library(rdv_launch STATIC
  output/caller_streams.cpp
  output/chunk_pipes.cpp
  node/joining.cpp
  node/node.cpp
  files/results.cpp
  node/scheduler_signals.cpp
  step/launch.cpp
  step/script.cpp
  step/service_names.cpp
  step/programs.cpp
  step/setup.cpp
  step/singletons.cpp
  step/step.cpp
  step/step_link.cpp
  step/step_spec.cpp
  files/collecting.cpp
  files/staging.cpp
  files/transfer.cpp
  output/capture.cpp
  output/output.cpp
  output/output_relay.cpp
  placement/resources.cpp
  pmi/pmi_service.cpp
  pmix/handshake_service.cpp
  pmix/pmix_process.cpp
  pmix/pmix_server.cpp
  pmix/pmix_service.cpp
  pmix/worlds.cpp
  process/elf.cpp
  process/keeper.cpp
  process/keeper_process.cpp
  process/offspring.cpp
  process/program.cpp
  process/ranks.cpp
  process/scratch.cpp
  process/torch.cpp
  placement/placement.cpp
  inspection/inquiry.cpp
  inspection/inspection.cpp
  process/tracing.cpp
  spawn/children.cpp
  spawn/spawner.cpp
  pmix/spawn_service.cpp
  step/subset_fence.cpp
  pmix/name_service.cpp
  pmix/tool_contact.cpp
  pmix/endpoints.cpp
  pmix/tolerance.cpp
  watch/signs_of_life.cpp
  watch/watchdog.cpp
)
# Nothing of rdv's refers to it, so it has to be part of the program itself.
target_sources(rdv_launch INTERFACE pmix/pmix_accept.cpp)
target_link_libraries(rdv_launch
  PUBLIC rdv_launch_logic rdv_launch_messages rdv_inspector
  PRIVATE rdv_hardware rdv_link rdv_event_loop rdv_proto rdv_process_messages rdv_stage PkgConfig::pmix Threads::Threads)
target_link_libraries(rdv_launch PRIVATE rdv_pmix_library)
add_dependencies(rdv_launch mca_hook_rdv mca_rtc_rdv)
