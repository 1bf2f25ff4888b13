rdv_add_proto(rdv_file_messages files.proto)

add_library(rdv_stage STATIC stage_reader.cpp stage_writer.cpp)
target_link_libraries(rdv_stage PUBLIC rdv_support rdv_file_messages PRIVATE ZLIB::ZLIB)
