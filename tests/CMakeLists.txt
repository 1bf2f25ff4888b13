add_subdirectory(fuzz)
add_subdirectory(unit)
add_subdirectory(benchmarks)

set(RDV_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that has pytest and pytest-timeout")

file(GLOB integration_tests CONFIGURE_DEPENDS */test_*.py)
foreach(file IN LISTS integration_tests)
  # chaos/test_seeds.py becomes chaos.seeds.
  string(REGEX REPLACE "^.*/([^/]+)/test_([^/]+)\\.py$" "\\1.\\2" name "${file}")
  add_test(NAME ${name}
    COMMAND "${RDV_TEST_PYTHON}" -B -m pytest "${file}" "--junitxml=${PROJECT_BINARY_DIR}/test-results/${name}.xml")
  # Each test in the file has a shorter time limit of its own.
  set_tests_properties(${name} PROPERTIES
    LABELS integration
    ENVIRONMENT "RDV_TEST_BUILD_DIR=${PROJECT_BINARY_DIR}"
    SKIP_RETURN_CODE 77
    TIMEOUT 3600)
endforeach()

# The longest start first, so that none is left to run alone at the end.
set_tests_properties(integration.join integration.faults integration.run_mpi integration.run_connect PROPERTIES COST 100)
