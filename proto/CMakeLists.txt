add_library(rdv_uri STATIC uri.cpp)
target_link_libraries(rdv_uri PUBLIC rdv_support)

rdv_add_proto(rdv_messages rdv/v1/rdv.proto)

add_library(rdv_proto STATIC attendance.cpp fence_result.cpp)
target_link_libraries(rdv_proto PUBLIC rdv_messages rdv_uri PRIVATE PkgConfig::zstd)

add_library(rdv_wire STATIC dial.cpp wire.cpp)
target_link_libraries(rdv_wire PUBLIC rdv_proto rdv_event_loop PRIVATE absl::synchronization gRPC::grpc++)

add_library(rdv_status_json STATIC status_json.cpp)
target_link_libraries(rdv_status_json PUBLIC rdv_proto PRIVATE nlohmann_json::nlohmann_json)
