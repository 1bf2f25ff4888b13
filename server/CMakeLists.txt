add_subdirectory(front/http)
add_subdirectory(store)

add_library(rdv_core STATIC
  core/groups/admissions.cpp
  core/groups/admissions_seating.cpp
  core/calls/calls.cpp
  core/steps/captured_output.cpp
  core/steps/chunks.cpp
  core/context.cpp
  core/core.cpp
  core/groups/failure_detector.cpp
  core/names/fences.cpp
  core/groups/group.cpp
  core/groups/group_records.cpp
  core/groups/group_status.cpp
  core/groups/groups.cpp
  core/steps/held_groups.cpp
  core/calls/heartbeats.cpp
  core/calls/history.cpp
  core/names/lapsed_names.cpp
  core/calls/leases.cpp
  core/calls/request_checks.cpp
  core/groups/members.cpp
  core/groups/pauses.cpp
  core/names/names.cpp
  core/names/pairings.cpp
  core/steps/plan.cpp
  core/steps/restarts.cpp
  core/steps/room.cpp
  core/groups/roster.cpp
  core/steps/silence.cpp
  core/steps/step_calls.cpp
  core/steps/step_failures.cpp
  core/steps/step_signals.cpp
  core/steps/steps.cpp
  core/groups/stragglers.cpp
  core/groups/succession.cpp
  core/groups/waiting_room.cpp
  core/steps/spawns.cpp
  core/groups/host_time.cpp
  core/groups/withdrawals.cpp
  core/submissions/submissions.cpp
  core/submissions/supervision.cpp
)
target_link_libraries(rdv_core PUBLIC rdv_packing rdv_records rdv_status)

set(service_stem ${PROJECT_BINARY_DIR}/generated/rdv/v1/rdv.grpc.pb)
add_custom_command(
  OUTPUT ${service_stem}.cc ${service_stem}.h
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/proto --grpc_out=${PROJECT_BINARY_DIR}/generated
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> rdv/v1/rdv.proto
  DEPENDS ${PROJECT_SOURCE_DIR}/proto/rdv/v1/rdv.proto)
add_library(rdv_grpc_service STATIC ${service_stem}.cc ${service_stem}.h)
target_link_libraries(rdv_grpc_service PUBLIC rdv_messages gRPC::grpc++)

add_library(rdv_request_listener STATIC front/request_listener.cpp)
target_link_libraries(rdv_request_listener PUBLIC rdv_event_loop)

add_library(rdv_network STATIC network.cpp)
target_link_libraries(rdv_network PUBLIC rdv_proto)

add_library(rdv_hydra_protocol STATIC front/hydra_protocol.cpp)
target_link_libraries(rdv_hydra_protocol PUBLIC rdv_support)

add_executable(rdv-server
  daemon.cpp
  front/grpc_front.cpp front/handshake_queue.cpp
  front/health_service.cpp
  hub.cpp
  front/hydra_front.cpp
  keys.cpp
  main.cpp
  options.cpp
  front/peer.cpp
  resources.cpp
  service.cpp
  standby.cpp
  takeover.cpp
  idle_reaper.cpp
)
target_link_libraries(rdv-server PRIVATE
  rdv_request_listener
  rdv_command_line
  rdv_core
  rdv_etcd
  rdv_grpc_service
  rdv_http
  rdv_hydra_protocol
  rdv_network
  rdv_process_limits
  rdv_store
  rdv_wire
  gRPC::grpc++_reflection
  OpenSSL::Crypto
  spdlog::spdlog
)
install(TARGETS rdv-server)
