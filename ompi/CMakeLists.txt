# Open MPI's connect and accept at the PMIx level, without I/O. Goes into librdvclient and the launcher alike.
add_library(rdv_ompi STATIC handshakes.cpp job_ids.cpp participants.cpp service_name.cpp)
target_link_libraries(rdv_ompi PUBLIC rdv_support)
