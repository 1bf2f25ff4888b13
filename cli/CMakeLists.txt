add_executable(rdv
  command.cpp
  main.cpp
  name_commands.cpp
  run_command.cpp
  service_commands.cpp
  status_commands.cpp
)
target_link_libraries(rdv PRIVATE
  rdv_agent
  rdv_command_line
  rdv_launch
)
file(RELATIVE_PATH library_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(run_command.cpp PROPERTIES
  COMPILE_DEFINITIONS RDV_CLIENT_LIBRARY="${library_from_programs}/librdvclient.so.0")
install(TARGETS rdv)
