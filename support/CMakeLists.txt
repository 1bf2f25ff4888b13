# Goes into librdvclient too, so it links no shared library.
add_library(rdv_support STATIC duration.cpp fields.cpp range_list.cpp shell_words.cpp spawn.cpp subprocess.cpp system.cpp text.cpp
  variables.cpp)
set_target_properties(rdv_support PROPERTIES IN_CLIENT_LIBRARY ON)
# Only what goes into librdvclient takes fmt as headers alone, which adds a quarter to a file's compile time.
target_link_libraries(rdv_support
  PUBLIC rdv_settings $<IF:$<BOOL:$<TARGET_PROPERTY:IN_CLIENT_LIBRARY>>,fmt::fmt-header-only,fmt::fmt>
  PRIVATE Boost::headers)

add_library(rdv_event_loop STATIC event_loop.cpp subprocess_watch.cpp worker.cpp)
target_link_libraries(rdv_event_loop PUBLIC rdv_support PRIVATE Boost::headers Threads::Threads)

add_library(rdv_command_line STATIC command_line.cpp manual.cpp)
target_link_libraries(rdv_command_line PUBLIC rdv_support PRIVATE CLI11::CLI11)
