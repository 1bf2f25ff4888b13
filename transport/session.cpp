#include "transport/session.h"

#include <unistd.h>

#include "support/scheduler.h"
#include "support/text.h"
#include "transport/fence_result.h"
#include "transport/link.h"

namespace rdv {

Session::Session(EventLoop& loop, const std::string& uri, const std::string& program)
    : loop_(loop), transport_(std::make_unique<Transport>(loop)),
      link_(std::make_unique<Link>(*transport_, uri, tell_user)), lease_(random_id()) {
    link_->open_lease(lease_, describe_process(program));
}

Session::~Session() = default;

std::uint64_t Session::call(v1::Request request, OnReply on_reply) {
    const auto id = ++last_id_;
    if (closed_) {
        return id;
    }
    request.set_lease(lease_);
    request.set_id(id);
    link_->call(std::move(request), [this, id, on_reply = std::move(on_reply)](const v1::Reply& reply) {
        if (reply.has_progress()) {
            tell_user(reply.progress());
            return;
        }
        link_->settle(lease_, id);
        if (on_reply) {
            with_plain_entries(reply, on_reply);
        }
    });
    return id;
}

v1::Reply Session::call_and_wait(v1::Request request) {
    std::optional<v1::Reply> answer;
    call(std::move(request), [&](const v1::Reply& reply) { answer = reply; });
    loop_.run_until([&] { return answer.has_value(); });
    return std::move(answer).value();
}

void Session::cancel(std::uint64_t id) {
    link_->cancel(lease_, id);
}

void Session::close() {
    if (!std::exchange(closed_, true)) {
        link_->close_lease(lease_);
        link_->drain();
    }
}

std::string Session::server_address() const {
    return link_->connection().server_address();
}

v1::Client describe_process(const std::string& program) {
    v1::Client client;
    client.set_host(host_name());
    client.set_pid(static_cast<std::uint32_t>(::getpid()));
    client.set_program(printable(utf8_prefix(program, 256)));
    return client;
}

v1::Job describe_job(std::uint32_t ranks) {
    const auto identity = identify_job();
    v1::Job job;
    job.set_ranks(ranks);
    if (identity.index) {
        job.set_index(*identity.index);
    }
    if (identity.array_index) {
        job.set_array_index(*identity.array_index);
    }
    job.set_scheduler_job(identity.scheduler_job);
    job.set_submission(identity.submission);
    job.set_restarts(identity.restarts);
    return job;
}

} // namespace rdv
