add_library(rdv_local_messages STATIC local_messages.cpp read_json.cpp)
target_link_libraries(rdv_local_messages PUBLIC rdv_proto PRIVATE nlohmann_json::nlohmann_json)

add_library(rdv_agent STATIC relay.cpp)
target_link_libraries(rdv_agent PUBLIC rdv_link rdv_local_messages)
