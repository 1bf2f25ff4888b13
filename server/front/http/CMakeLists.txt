add_library(rdv_http STATIC listener.cpp metrics.cpp site.cpp)
target_link_libraries(rdv_http PUBLIC rdv_request_listener rdv_status PRIVATE rdv_status_json Boost::headers OpenSSL::Crypto)
rdv_embed(rdv_http page.css page.html page.js)
