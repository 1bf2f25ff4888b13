add_library(rdv_submit_logic STATIC schedulers.cpp script.cpp)
target_link_libraries(rdv_submit_logic PUBLIC rdv_support)

target_sources(rdv PRIVATE
  cancel_command.cpp registry.cpp server_file.cpp shell.cpp submission.cpp submit_command.cpp wait.cpp)
target_link_libraries(rdv PRIVATE rdv_submit_logic)
