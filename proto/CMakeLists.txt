add_library(rdv_uri STATIC local_socket.cpp uri.cpp variables.cpp)
set_target_properties(rdv_uri PROPERTIES IN_CLIENT_LIBRARY ON)
target_link_libraries(rdv_uri PUBLIC rdv_host)

rdv_add_proto(rdv_messages rdv/v1/rdv.proto)

add_library(rdv_proto INTERFACE)
target_link_libraries(rdv_proto INTERFACE rdv_messages rdv_uri)
