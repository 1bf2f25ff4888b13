add_library(rdv_views STATIC views/group_views.cpp views/status_view.cpp views/terminal.cpp)
target_link_libraries(rdv_views PUBLIC rdv_status_json)

add_executable(rdv
  command.cpp
  doctor/command.cpp
  doctor/mpi_checks.cpp
  doctor/server_checks.cpp
  doctor/workshop.cpp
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
file(RELATIVE_PATH headers_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_property(SOURCE doctor/mpi_checks.cpp PROPERTY COMPILE_DEFINITIONS
  RDV_HEADERS_FROM_PROGRAMS="${headers_from_programs}" RDV_LIBRARIES_FROM_PROGRAMS="${library_from_programs}")
# `rdv doctor` compiles against the headers, from the build tree too.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/client-lib/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)
rdv_embed(rdv doctor/probe.c)
install(TARGETS rdv)
