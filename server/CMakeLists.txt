add_subdirectory(store)

add_library(rdv_core STATIC
  core/admissions.cpp
  core/calls.cpp
  core/captured_output.cpp
  core/context.cpp
  core/core.cpp
  core/fences.cpp
  core/history.cpp
  core/leases.cpp
  core/names.cpp
  core/roster.cpp
  core/runs.cpp
  core/waiting_room.cpp
)
target_link_libraries(rdv_core PUBLIC rdv_proto rdv_records)

