add_library(rdv_status STATIC attendance.cpp failure.cpp submission.cpp summary.cpp timing.cpp evidence.cpp)
target_link_libraries(rdv_status PUBLIC rdv_proto)

add_library(rdv_diagnosis STATIC cause.cpp diagnosis.cpp outlook.cpp)
target_link_libraries(rdv_diagnosis PUBLIC rdv_status)

add_library(rdv_status_json STATIC status_json.cpp)
target_link_libraries(rdv_status_json PUBLIC rdv_diagnosis PRIVATE nlohmann_json::nlohmann_json)
