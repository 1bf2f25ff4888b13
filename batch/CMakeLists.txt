add_library(rdv_batch STATIC allocation.cpp job.cpp job_output.cpp scheduler_queries.cpp)
set_target_properties(rdv_batch PROPERTIES IN_CLIENT_LIBRARY ON)
target_link_libraries(rdv_batch PUBLIC rdv_support)
