// The Reply of a call that has failed.
#pragma once

#include "rdv/v1/rdv.pb.h"

namespace rdv {

[[nodiscard]] inline v1::Reply error_reply(v1::Error::Code code, const std::string& message) {
    v1::Reply reply;
    reply.mutable_error()->set_code(code);
    reply.mutable_error()->set_message(message);
    return reply;
}

} // namespace rdv
