#include "cli/client.h"

namespace rdv::cli {

v1::Reply Client::call(v1::Request request, std::optional<std::uint64_t> timeout_ms) {
    request.set_timeout_ms(timeout_ms.value_or(timeout_ms_));
    return lease_.call_and_wait(std::move(request));
}

v1::Reply Client::status(const std::string& group, std::optional<std::uint64_t> timeout_ms) {
    v1::Request request;
    request.mutable_get_status()->set_group(group);
    auto reply = call(std::move(request), timeout_ms);
    server_started_ms_ = reply.status().started_ms();
    return reply;
}

v1::Reply Client::changes_after(std::uint64_t revision, std::optional<std::uint64_t> timeout_ms) {
    v1::Request request;
    request.mutable_watch()->set_after_revision(revision);
    request.mutable_watch()->set_started_ms(server_started_ms_);
    return call(std::move(request), timeout_ms);
}

void Client::pause() {
    constexpr std::chrono::milliseconds length{200};
    Timer timer(loop_);
    timer.start(length, [] {});
    loop_.run_until([&] { return !timer.pending(); });
}

} // namespace rdv::cli
