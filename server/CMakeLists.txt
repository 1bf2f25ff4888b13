add_subdirectory(http)
add_subdirectory(store)

add_library(rdv_core STATIC
  core/admissions.cpp
  core/calls.cpp
  core/captured_output.cpp
  core/context.cpp
  core/core.cpp
  core/fences.cpp
  core/history.cpp
  core/leases.cpp
  core/names.cpp
  core/roster.cpp
  core/runs.cpp
  core/runs_records.cpp
  core/waiting_room.cpp
)
target_link_libraries(rdv_core PUBLIC rdv_proto rdv_records)

set(service_stem ${PROJECT_BINARY_DIR}/generated/rdv/v1/rdv.grpc.pb)
add_custom_command(
  OUTPUT ${service_stem}.cc ${service_stem}.h
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/proto --grpc_out=${PROJECT_BINARY_DIR}/generated
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> rdv/v1/rdv.proto
  DEPENDS ${PROJECT_SOURCE_DIR}/proto/rdv/v1/rdv.proto)
add_library(rdv_grpc_service STATIC ${service_stem}.cc ${service_stem}.h)
target_link_libraries(rdv_grpc_service PUBLIC rdv_messages gRPC::grpc++)

add_library(rdv_callers STATIC callers.cpp)
target_link_libraries(rdv_callers PUBLIC rdv_event_loop)

add_library(rdv_hydra_protocol STATIC hydra_protocol.cpp)
target_link_libraries(rdv_hydra_protocol PUBLIC rdv_support)

add_executable(rdv-server
  daemon.cpp
  grpc_front.cpp
  health_service.cpp
  hub.cpp
  hydra_front.cpp
  keys.cpp
  main.cpp
  network.cpp
  options.cpp
  peer.cpp
  premises.cpp
  service.cpp
  standby.cpp
  sweeper.cpp
)
target_link_libraries(rdv-server PRIVATE
  rdv_callers
  rdv_command_line
  rdv_core
  rdv_etcd
  rdv_grpc_service
  rdv_http
  rdv_hydra_protocol
  rdv_store
  rdv_wire
  gRPC::grpc++_reflection
  OpenSSL::Crypto
  spdlog::spdlog
)
install(TARGETS rdv-server)
