// Both ends of the local protocol: the agent's reader of requests, and the library's reader of replies.
#include "agent/local_messages.h"

#include <google/protobuf/stubs/logging.h>

#include "client-lib/src/messages.h"
#include "tests/fuzz/fuzz.h"

namespace rdv::fuzz {
namespace {

/// The number of requests before the input ends or is refused.
std::size_t count_requests(std::string_view input, std::size_t piece) {
    RequestReader reader;
    std::size_t count = 0;
    try {
        for (std::size_t start = 0; start < input.size(); start += piece) {
            reader.append(input.substr(start, piece));
            while (reader.next()) {
                ++count;
            }
        }
    } catch (const std::runtime_error&) {
    }
    return count;
}

} // namespace

void try_input(std::string_view input) {
    const google::protobuf::LogSilencer silence;
    require(count_requests(input, 7) == count_requests(input, input.size()), "it does not matter how bytes are cut");
    try {
        (void)client::parse_downstream(input);
    } catch (const client::Error&) {
    }

    v1::Reply reply;
    reply.set_value(std::string(input));
    require(client::parse_downstream(encode_reply(Clientele::library, 1, 2, reply)).replies.at(0).value == input,
            "any value passes from the agent to the library");
}

} // namespace rdv::fuzz
