rdv_add_proto(rdv_recipe_messages recipe.proto)

# The parts that do no I/O.
add_library(rdv_planner STATIC allowance.cpp job_counts.cpp job_script.cpp ledger.cpp losses.cpp planner.cpp recipe.cpp
                               sizing.cpp supervisor.cpp supply.cpp)
target_link_libraries(rdv_planner PUBLIC rdv_recipe_messages rdv_diagnosis)

add_library(rdv_supervisor STATIC driver.cpp scheduler_commands.cpp)
target_link_libraries(rdv_supervisor PUBLIC rdv_planner rdv_link)
