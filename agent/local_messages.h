// The protocol between librdvclient and its agent: one message a line, in protobuf's JSON mapping.
// The client sends Requests, beginning with OpenLease; the agent sends Downstreams.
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
    /// Nothing until a line is whole. Throws std::runtime_error for one that is no request, or too long.
    [[nodiscard]] std::optional<v1::Request> next();

private:
    std::string buffer_;
    std::size_t start_ = 0;
    std::size_t searched_ = 0;
};

[[nodiscard]] std::string reply_line(std::uint64_t lease, std::uint64_t id, const v1::Reply& reply);
[[nodiscard]] std::string notice_line(const std::string& notice);

} // namespace rdv
