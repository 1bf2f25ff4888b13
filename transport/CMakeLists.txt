add_library(rdv_packing STATIC fence_result.cpp)
target_link_libraries(rdv_packing PUBLIC rdv_proto PRIVATE PkgConfig::zstd)

add_library(rdv_wire STATIC dial.cpp tls.cpp wire.cpp)
target_link_libraries(rdv_wire PUBLIC rdv_packing rdv_event_loop PRIVATE absl::synchronization gRPC::grpc++ OpenSSL::SSL)

add_library(rdv_link STATIC agent_connection.cpp autostart.cpp blocking_client.cpp chunks.cpp client.cpp link.cpp
  server_connection.cpp uri_file.cpp)
target_link_libraries(rdv_link PUBLIC rdv_wire)
