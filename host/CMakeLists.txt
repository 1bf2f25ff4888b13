add_library(rdv_host STATIC devices.cpp fabric.cpp installation.cpp interfaces.cpp)
set_target_properties(rdv_host PROPERTIES IN_CLIENT_LIBRARY ON)
target_link_libraries(rdv_host PUBLIC rdv_batch PRIVATE Boost::headers)
