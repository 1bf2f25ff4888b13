add_subdirectory(fuzz)
add_subdirectory(unit)
add_subdirectory(benchmarks)

set(RDV_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that has pytest and pytest-timeout")

# conftest.py deals the tests out to the lanes.
function(rdv_add_pytest name path lane)
  add_test(NAME ${name}
    COMMAND "${RDV_TEST_PYTHON}" -B -m pytest "${path}" "--junitxml=${PROJECT_BINARY_DIR}/test-results/${name}.xml")
  # Each test has a shorter time limit of its own.
  set_tests_properties(${name} PROPERTIES
    LABELS integration
    ENVIRONMENT "RDV_TEST_BUILD_DIR=${PROJECT_BINARY_DIR};RDV_TEST_LANE=${lane}"
    SKIP_RETURN_CODE 77
    TIMEOUT 3600)
endfunction()

# A short lease runs out if its holder has to wait for a core. So those tests run first, two at a time, and all others
# wait for them. They mostly sleep, and need only the programs, so the rest is built meanwhile.
set(short_leases short_leases.1 short_leases.2)
rdv_add_pytest(short_leases.1 ${CMAKE_CURRENT_SOURCE_DIR} 1)
rdv_add_pytest(short_leases.2 ${CMAKE_CURRENT_SOURCE_DIR} 2)
include(ProcessorCount)
ProcessorCount(cores)
add_test(NAME build
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/when-idle ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --parallel ${cores})
set_tests_properties(build PROPERTIES FIXTURES_SETUP built TIMEOUT 3600)

file(GLOB integration_tests CONFIGURE_DEPENDS */test_*.py)
foreach(file IN LISTS integration_tests)
  # chaos/test_seeds.py becomes chaos.seeds.
  string(REGEX REPLACE "^.*/([^/]+)/test_([^/]+)\\.py$" "\\1.\\2" name "${file}")
  rdv_add_pytest(${name} ${file} ordinary)
  # The longest start first, so that none is left to run alone at the end. Size stands in for the others' length.
  file(SIZE ${file} cost)
  if(name MATCHES "\\.(join|faults|run_mpi|run_connect|etcd|programs|schedulers|every_scheduler|submit.*|why_slurm)$")
    math(EXPR cost "${cost} + 100000")
  endif()
  set_tests_properties(${name} PROPERTIES COST ${cost} DEPENDS "${short_leases}" FIXTURES_REQUIRED built)
endforeach()

add_test(NAME unit COMMAND rdv_unit_tests WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/unit)
set_tests_properties(unit PROPERTIES
  LABELS unit TIMEOUT 600 COST 100000 DEPENDS "${short_leases}" FIXTURES_REQUIRED built)
