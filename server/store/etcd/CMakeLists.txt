rdv_add_proto(rdv_etcd_messages etcd.proto)

add_library(rdv_etcd STATIC client.cpp election.cpp etcd_store.cpp)
target_link_libraries(rdv_etcd PUBLIC rdv_uri PRIVATE rdv_etcd_messages rdv_migration rdv_wire gRPC::grpc++)
