rdv_add_proto(rdv_file_messages files.proto)

add_library(rdv_stage STATIC collect_writer.cpp file_facts.cpp file_reader.cpp marks.cpp receiving.cpp stage_writer.cpp)
target_link_libraries(rdv_stage PUBLIC rdv_support rdv_file_messages PRIVATE ZLIB::ZLIB)
