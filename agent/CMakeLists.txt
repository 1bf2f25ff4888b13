add_library(rdv_local_messages STATIC local_messages.cpp)
target_link_libraries(rdv_local_messages PUBLIC rdv_proto)

add_library(rdv_agent STATIC relay.cpp)
target_link_libraries(rdv_agent PUBLIC rdv_link rdv_local_messages)
