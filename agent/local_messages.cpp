#include "agent/local_messages.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include "agent/read_json.h"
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

/// The outcomes that are frequent or large, without protobuf's converter, which is slow.
std::optional<std::string> plain_outcome(const v1::Reply& reply) {
    if (reply.outcome_case() == v1::Reply::OUTCOME_NOT_SET) {
        return "";
    }
    if (reply.has_value()) {
        return R"(,"value":")" + to_base64(reply.value()) + '"';
    }
    if (reply.fence().data().empty() || !reply.fence().blocks().empty()) {
        return std::nullopt;
    }
    std::string json = R"(,"fence":{"data":[)";
    for (const auto& entry : reply.fence().data()) {
        json.append(json.ends_with('[') ? "\"" : ",\"").append(to_base64(entry)) += '"';
    }
    return json + "]}";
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
    try {
        read_json(line, request);
    } catch (const std::exception& error) {
        throw std::runtime_error("a request is garbled: " + in_quotes(error.what()));
    }
    return request;
}

std::string reply_line(std::uint64_t lease, std::uint64_t id, const v1::Reply& reply) {
    if (const auto outcome = plain_outcome(reply)) {
        return fmt::format(R"({{"replies":[{{"calls":[{{"lease":"{}","id":"{}"}}]{}}}]}})", lease, id, *outcome) + "\n";
    }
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
