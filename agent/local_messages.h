// The protocol between librdvclient and its agent: one message a line, in protobuf's JSON mapping.
// The library sends an Upstream with a Hello, and then Requests, beginning with OpenLease. The agent sends Downstreams,
// beginning with a Greeting. The Hello and the Greeting hold only the protocol's number.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// Cuts a client's bytes into requests.
class RequestReader {
public:
    void append(std::string_view bytes) { buffer_ += bytes; }
    /// Returns nothing until a whole line has come. Throws std::runtime_error if it is not a request, or is too long.
    [[nodiscard]] std::optional<v1::Request> next();
    /// The number in the client's Hello, once next() has returned a request. 0 if it has sent no Hello.
    [[nodiscard]] std::uint32_t protocol() const { return protocol_.value_or(0); }

private:
    [[nodiscard]] std::optional<std::string> next_line();

    std::optional<std::uint32_t> protocol_;
    std::string buffer_;
    std::size_t start_ = 0;
    std::size_t searched_ = 0;
};

[[nodiscard]] std::string greeting_line();
[[nodiscard]] std::string reply_line(std::uint64_t lease, std::uint64_t id, const v1::Reply& reply);
[[nodiscard]] std::string notice_line(const std::string& notice);

} // namespace rdv
