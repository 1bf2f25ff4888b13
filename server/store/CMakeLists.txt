rdv_add_proto(rdv_records records.proto IMPORTS ${PROJECT_SOURCE_DIR}/proto)
target_link_libraries(rdv_records PUBLIC rdv_messages)

add_library(rdv_migration STATIC migration.cpp)
target_link_libraries(rdv_migration PRIVATE rdv_records rdv_support)

add_library(rdv_store STATIC file_store.cpp sqlite_file.cpp writer.cpp)
target_link_libraries(rdv_store PUBLIC rdv_event_loop PRIVATE rdv_migration SQLite3::SQLite3 ZLIB::ZLIB)

add_subdirectory(etcd)
