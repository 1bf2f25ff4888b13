add_library(rdv_host STATIC devices.cpp fabric.cpp installation.cpp interfaces.cpp network_settings.cpp)
set_target_properties(rdv_host PROPERTIES IN_CLIENT_LIBRARY ON)
target_link_libraries(rdv_host PUBLIC rdv_batch PRIVATE Boost::headers)

add_library(rdv_process_limits STATIC process_limits.cpp)
target_link_libraries(rdv_process_limits PUBLIC rdv_support PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
