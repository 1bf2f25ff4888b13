find_package(Catch2 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rdv_unit_tests ${sources})
set_source_files_properties(main.cpp wire_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(rdv_unit_tests PRIVATE
  Catch2::Catch2
  rdv_core
  rdv_etcd
  rdv_etcd_messages
  rdv_event_loop
  rdv_hardware
  rdv_store
  rdv_hydra_protocol
  rdv_local_messages
  rdv_ompi
  rdv_proto
  rdv_launch_logic
  rdv_options
  rdv_stage
  rdv_views
  rdv_inspect_views
  rdv_planner
  rdv_link
  gRPC::grpc++
)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_include_directories(rdv_unit_tests PRIVATE catch2_v3)
  target_link_libraries(rdv_unit_tests PRIVATE Catch2::Catch2WithMain)
endif()
# Optimizing Catch2's macros costs far more time than the tests take to run.
target_compile_options(rdv_unit_tests PRIVATE -O0)
set_target_properties(rdv_unit_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
