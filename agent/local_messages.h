// The protocol between an agent and its clients. A command sends Requests and gets Downstreams, in frames.
//
// librdvclient has no protobuf, so its messages are lines in protobuf's JSON mapping.
// The library sends an Upstream with a Hello, and then Requests, beginning with OpenLease. The agent sends Downstreams,
// beginning with a Greeting. The Hello and the Greeting hold only the protocol's number.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

enum class Clientele : std::uint8_t { library, commands };

/// Cuts a client's bytes into requests.
class RequestReader {
public:
    explicit RequestReader(Clientele clientele = Clientele::library) : clientele_(clientele) {}

    void append(std::string_view bytes) { buffer_ += bytes; }
    /// Returns nothing until a whole line has come. Throws std::runtime_error if it is not a request, or is too long.
    [[nodiscard]] std::optional<v1::Request> next();
    /// The number in the client's Hello, once next() has returned a request. 0 if it has sent no Hello.
    [[nodiscard]] std::uint32_t protocol() const { return protocol_.value_or(0); }

private:
    [[nodiscard]] std::optional<std::string> next_line();

    Clientele clientele_;
    std::optional<std::uint32_t> protocol_;
    std::string buffer_;
    std::size_t start_ = 0;
    std::size_t searched_ = 0;
};

[[nodiscard]] std::string greeting_line();
[[nodiscard]] std::string encode_reply(Clientele clientele, std::uint64_t lease, std::uint64_t id,
                                       const v1::Reply& reply);
[[nodiscard]] std::string encode_notice(Clientele clientele, const std::string& notice);

} // namespace rdv
