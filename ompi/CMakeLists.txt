# Open MPI's connect and accept at the PMIx level, without I/O. Goes into librdvclient and the launcher alike.
add_library(rdv_ompi STATIC handshakes.cpp job_ids.cpp participants.cpp service_name.cpp)
set_target_properties(rdv_ompi PROPERTIES IN_CLIENT_LIBRARY ON)
target_link_libraries(rdv_ompi PUBLIC rdv_support)
