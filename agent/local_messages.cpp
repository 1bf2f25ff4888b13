#include "agent/local_messages.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include "proto/limits.h"
#include "proto/version.h"
#include "support/text.h"
#include "transport/frames.h"

namespace rdv {
namespace {

std::string to_line(const v1::Downstream& message) {
    std::string line;
    if (!google::protobuf::util::MessageToJsonString(message, &line).ok()) {
        throw std::runtime_error("cannot write a reply as JSON");
    }
    return line + "\n";
}

std::string encode(Clientele clientele, const v1::Downstream& message) {
    return clientele == Clientele::library ? to_line(message) : to_frame(message);
}

template <typename Message> Message from_line(const std::string& line, bool ignores_unknown_fields) {
    Message message;
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = ignores_unknown_fields;
    if (const auto status = google::protobuf::util::JsonStringToMessage(line, &message, options); !status.ok()) {
        throw std::runtime_error("a request is garbled: " + in_quotes(std::string(status.message())));
    }
    return message;
}

} // namespace

std::optional<std::string> RequestReader::next_line() {
    const auto end = buffer_.find('\n', searched_);
    if (end == std::string::npos) {
        buffer_.erase(0, std::exchange(start_, 0));
        searched_ = buffer_.size();
        if (buffer_.size() > limits::local_message_bytes) {
            throw std::runtime_error(fmt::format("a request is longer than {} bytes", limits::local_message_bytes));
        }
        return std::nullopt;
    }
    auto line = buffer_.substr(start_, end - start_);
    start_ = searched_ = end + 1;
    return line;
}

std::optional<v1::Request> RequestReader::next() {
    if (clientele_ == Clientele::commands) {
        // A command is the same program as its agent.
        protocol_ = protocol_version;
        v1::Request request;
        return take_frame(buffer_, request) ? std::optional(std::move(request)) : std::nullopt;
    }
    auto line = next_line();
    if (line && !protocol_) {
        const auto first = from_line<v1::Upstream>(*line, true);
        protocol_ = first.hello().protocol();
        if (first.has_hello()) {
            line = next_line();
        }
    }
    // Another release's requests may have any fields. They are read only for their ids, so that each can be refused.
    return line ? std::optional(from_line<v1::Request>(*line, protocol_ != protocol_version)) : std::nullopt;
}

std::string greeting_line() {
    v1::Downstream message;
    message.mutable_greeting()->set_protocol(protocol_version);
    return to_line(message);
}

std::string encode_reply(Clientele clientele, std::uint64_t lease, std::uint64_t id, const v1::Reply& reply) {
    v1::Downstream message;
    auto& call = *(*message.add_replies() = reply).add_calls();
    call.set_lease(lease);
    call.set_id(id);
    return encode(clientele, message);
}

std::string encode_notice(Clientele clientele, const std::string& notice) {
    v1::Downstream message;
    message.set_notice(printable(notice));
    return encode(clientele, message);
}

} // namespace rdv
