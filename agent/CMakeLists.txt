add_library(rdv_local_messages STATIC local_messages.cpp read_json.cpp)
target_link_libraries(rdv_local_messages PUBLIC rdv_proto PRIVATE nlohmann_json::nlohmann_json)

add_library(rdv_agent STATIC autostart.cpp connection.cpp link.cpp relay.cpp session.cpp)
target_link_libraries(rdv_agent PUBLIC rdv_local_messages rdv_wire)

add_subdirectory(launch)
