# Nothing here is built by default. scripts/bench asks for `benchmarks`, and compiles the TCPStore client itself.
add_custom_target(benchmarks)

function(rdv_add_hosts name)
  add_executable(${name}_hosts EXCLUDE_FROM_ALL hosts/${name}_hosts.cpp)
  target_link_libraries(${name}_hosts PRIVATE rdv_settings PkgConfig::zstd Threads::Threads ${ARGN})
  set_target_properties(${name}_hosts PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
  add_dependencies(benchmarks ${name}_hosts)
endfunction()

rdv_add_hosts(rdv rdv_link)
rdv_add_hosts(launcher rdv_launch rdv_link PkgConfig::pmix)
rdv_add_hosts(etcd rdv_etcd_messages absl::synchronization gRPC::grpc++)

pkg_check_modules(hiredis QUIET IMPORTED_TARGET hiredis)
if(hiredis_FOUND)
  rdv_add_hosts(redis PkgConfig::hiredis)
endif()

add_executable(hours_model EXCLUDE_FROM_ALL
  hours/main.cpp hours/model_jobs.cpp hours/model_scheduler.cpp hours/plain_jobs.cpp hours/with_rdv.cpp)
target_link_libraries(hours_model PRIVATE rdv_core rdv_planner)
set_target_properties(hours_model PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
add_dependencies(benchmarks hours_model)
