add_executable(rdv
  command.cpp
  main.cpp
  name_commands.cpp
  service_commands.cpp
  status_commands.cpp
)
target_link_libraries(rdv PRIVATE
  rdv_agent
  rdv_command_line
)
install(TARGETS rdv)
