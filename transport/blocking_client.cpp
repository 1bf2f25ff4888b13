#include "transport/blocking_client.h"

#include "proto/error_reply.h"

namespace rdv {

v1::Reply BlockingClient::call(v1::Request request, std::optional<std::uint64_t> timeout_ms) {
    request.set_timeout_ms(timeout_ms.value_or(timeout_ms_));
    std::optional<v1::Reply> answer;
    const auto open_call = lease_.call(std::move(request), [&](const v1::Reply& reply) { answer = reply; });
    loop_.run_until([&] { return answer || is_interrupted_; });
    if (answer && answer->has_status()) {
        server_started_ms_ = answer->status().started_ms();
    }
    return answer ? std::move(*answer) : error_reply(v1::Error::CANCELLED, "interrupted");
}

v1::Reply BlockingClient::status(const std::string& group, std::optional<std::uint64_t> timeout_ms) {
    v1::Request request;
    request.mutable_get_status()->set_group(group);
    return call(std::move(request), timeout_ms);
}

v1::Reply BlockingClient::changes_after(std::uint64_t revision, std::optional<std::uint64_t> timeout_ms) {
    v1::Request request;
    request.mutable_watch()->set_after_revision(revision);
    request.mutable_watch()->set_started_ms(server_started_ms_);
    return call(std::move(request), timeout_ms);
}

void BlockingClient::pause(std::chrono::milliseconds length) {
    Timer timer(loop_);
    timer.start(length, [] {});
    loop_.run_until([&] { return !timer.pending() || is_interrupted_; });
}

} // namespace rdv
