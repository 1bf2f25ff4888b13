add_library(rdv_views STATIC views/group_views.cpp views/status_view.cpp views/terminal.cpp)
target_link_libraries(rdv_views PUBLIC rdv_status_json)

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
  rdv_views
)
file(RELATIVE_PATH library_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(run_command.cpp PROPERTIES
  COMPILE_DEFINITIONS RDV_CLIENT_LIBRARY="${library_from_programs}/librdvclient.so.0")
add_subdirectory(submit)
install(TARGETS rdv)
