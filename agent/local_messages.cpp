#include "agent/local_messages.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv {
namespace {

std::string to_line(const v1::Downstream& message) {
    std::string line;
    if (!google::protobuf::util::MessageToJsonString(message, &line).ok()) {
        throw std::runtime_error("cannot write a reply as JSON");
    }
    return line + "\n";
}

} // namespace

std::optional<v1::Request> RequestReader::next() {
    const auto end = buffer_.find('\n', searched_);
    if (end == std::string::npos) {
        buffer_.erase(0, std::exchange(start_, 0));
        searched_ = buffer_.size();
        if (buffer_.size() > limits::local_message_bytes) {
            throw std::runtime_error(fmt::format("a request is longer than {} bytes", limits::local_message_bytes));
        }
        return std::nullopt;
    }
    const auto line = std::string_view(buffer_).substr(start_, end - start_);
    start_ = searched_ = end + 1;
    v1::Request request;
    google::protobuf::util::JsonParseOptions options;
    // A library of a later release may ask for more. The link refuses an operation that it does not know.
    options.ignore_unknown_fields = true;
    if (const auto status = google::protobuf::util::JsonStringToMessage(std::string(line), &request, options);
        !status.ok()) {
        throw std::runtime_error("a request is garbled: " + in_quotes(std::string(status.message())));
    }
    return request;
}

std::string reply_line(std::uint64_t lease, std::uint64_t id, const v1::Reply& reply) {
    v1::Downstream message;
    auto& call = *(*message.add_replies() = reply).add_calls();
    call.set_lease(lease);
    call.set_id(id);
    return to_line(message);
}

std::string notice_line(const std::string& notice) {
    v1::Downstream message;
    message.set_notice(printable(notice));
    return to_line(message);
}

} // namespace rdv
