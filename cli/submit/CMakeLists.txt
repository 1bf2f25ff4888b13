rdv_add_proto(rdv_submit_messages recipe.proto)

add_library(rdv_submit_logic STATIC scheduler_options.cpp schedulers.cpp script.cpp ../../supervisor/planner.cpp shapes.cpp)
target_link_libraries(rdv_submit_logic PUBLIC rdv_proto rdv_submit_messages rdv_support)

target_sources(rdv PRIVATE
  cancel_command.cpp
  checks.cpp
  ../../supervisor/job_supervisor.cpp
  registry.cpp
  server_file.cpp
  shell.cpp
  submission.cpp
  submit_command.cpp
  ../../supervisor/supervisor.cpp
  wait.cpp
)
target_link_libraries(rdv PRIVATE rdv_submit_logic)
