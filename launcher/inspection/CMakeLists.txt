rdv_add_proto(rdv_inspection_messages inspection.proto)

add_library(rdv_stack_text STATIC stack_text.cpp)
target_link_libraries(rdv_stack_text PUBLIC rdv_inspection_messages rdv_support)

# What works on a question.
add_library(rdv_inspector STATIC backtrace.cpp debugger.cpp inspector.cpp processes.cpp yama.cpp)
target_link_libraries(rdv_inspector PUBLIC rdv_stack_text PRIVATE rdv_event_loop rdv_launch_logic Threads::Threads)
