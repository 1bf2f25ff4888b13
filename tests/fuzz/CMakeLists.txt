option(RDV_FUZZ "Link the fuzz targets with libFuzzer; needs clang" OFF)

add_custom_target(fuzzers)

# Without RDV_FUZZ a target is still compiled, so that it keeps up with its parser.
function(rdv_add_fuzzer name)
  if(RDV_FUZZ)
    add_executable(fuzz_${name} ${name}.cpp)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${name}.cpp)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  add_dependencies(fuzzers fuzz_${name})
endfunction()

rdv_add_fuzzer(hydra rdv_hydra_protocol)
rdv_add_fuzzer(local_messages rdv_local_messages nlohmann_json::nlohmann_json)
rdv_add_fuzzer(pmi rdv_launch_logic)
rdv_add_fuzzer(uri rdv_uri)

# librdvclient hides its reader, so the target takes it as source.
target_include_directories(fuzz_local_messages PRIVATE ../../client-lib/include)
if(RDV_FUZZ)
  target_sources(fuzz_local_messages PRIVATE ../../client-lib/src/error.cpp ../../client-lib/src/messages.cpp)
endif()
