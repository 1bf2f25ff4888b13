add_library(rdv_status STATIC attendance.cpp failure.cpp summary.cpp timing.cpp evidence.cpp)
target_link_libraries(rdv_status PUBLIC rdv_proto)

add_library(rdv_status_json STATIC status_json.cpp)
target_link_libraries(rdv_status_json PUBLIC rdv_status PRIVATE nlohmann_json::nlohmann_json)
