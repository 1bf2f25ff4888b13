add_library(rdvclient SHARED
  bridge/hooks.cpp
  bridge/merge_at_once.cpp
  bridge/open_mpi.cpp
  bridge/pmix_bridge.cpp
  bridge/pmix_calls.cpp
  bridge/pmix_events.cpp
  bridge/pmix_values.cpp
  bridge/records.cpp
  src/agent_client.cpp
  src/agent_socket.cpp
  src/bridge.cpp
  src/c_api.cpp
  src/collectives.cpp
  src/deadline.cpp
  src/error.cpp
  src/hosts.cpp
  src/interposing.cpp
  src/launch.cpp
  src/membership.cpp
  src/merged_group.cpp
  src/messages.cpp
  src/mpi_api.cpp
  src/options.cpp
  src/pairing.cpp
  src/preflight.cpp
  src/split_type.cpp
  src/fabric_settings.cpp
)
add_library(rdv::rdvclient ALIAS rdvclient)

file(RELATIVE_PATH programs_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
target_compile_definitions(rdvclient PRIVATE RDV_PROGRAMS_FROM_LIBRARY="${programs_from_library}")
target_include_directories(rdvclient PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# PMIx lends only its types: the bridge finds the functions in whichever PMIx the program's MPI uses.
target_include_directories(rdvclient SYSTEM PRIVATE ${pmix_INCLUDE_DIRS})
target_link_libraries(rdvclient PRIVATE rdv_ompi rdv_uri nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
# It carries its own C++ runtime, which exports.map hides: a module may give the program an older one.
target_link_options(rdvclient PRIVATE -static-libstdc++ -static-libgcc "LINKER:--as-needed" "LINKER:--gc-sections")
# nodelete: its threads and exit handlers must survive a dlclose.
target_link_options(rdvclient PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-z,nodelete")
set_target_properties(rdvclient PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION 0
  IN_CLIENT_LIBRARY ON
  CXX_VISIBILITY_PRESET hidden
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

install(TARGETS rdvclient EXPORT rdvTargets)
install(DIRECTORY include/rdv TYPE INCLUDE)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(rdvConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT rdvTargets NAMESPACE rdv:: DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/rdv)
install(FILES cmake/rdvConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/rdvConfigVersion.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/rdv)

file(RELATIVE_PATH includes_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rdvclient.pc.in rdvclient.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rdvclient.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(DIRECTORY python DESTINATION ${CMAKE_INSTALL_DATADIR}/rdv
  PATTERN __pycache__ EXCLUDE PATTERN build EXCLUDE PATTERN *.egg-info EXCLUDE)
