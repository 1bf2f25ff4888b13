add_library(rdv_slurm_answers STATIC slurm.cpp)
target_link_libraries(rdv_slurm_answers PUBLIC rdv_diagnosis)

target_sources(rdv PRIVATE why_command.cpp)
target_link_libraries(rdv PRIVATE rdv_slurm_answers)
