add_library(rdv_local_messages STATIC local_messages.cpp)
target_link_libraries(rdv_local_messages PUBLIC rdv_proto)

add_library(rdv_agent STATIC autostart.cpp connection.cpp link.cpp relay.cpp session.cpp)
target_link_libraries(rdv_agent PUBLIC rdv_local_messages rdv_wire)

add_subdirectory(launch)
