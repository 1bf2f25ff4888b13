// Reads protobuf's JSON mapping, for the kinds of field that a Request has.
//
// protobuf's own reader resolves the schema anew for each message, and takes several times as long.
#pragma once

#include <string_view>

#include <google/protobuf/message.h>

namespace rdv {

/// Skips fields that it does not know. Throws a std::exception for anything else that does not fit.
void read_json(std::string_view text, google::protobuf::Message& message);

} // namespace rdv
