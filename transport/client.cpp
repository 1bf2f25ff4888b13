#include "transport/client.h"

#include <unistd.h>

#include "batch/job.h"
#include "proto/error_reply.h"
#include "support/text.h"
#include "transport/agent_connection.h"
#include "transport/fence_result.h"
#include "transport/link.h"

namespace rdv {

struct LeaseState {
    LeaseState(EventLoop& its_loop, Link& its_link, std::uint64_t its_id, v1::Client its_client)
        : loop(its_loop), link(its_link), id(its_id), client(std::move(its_client)) {}

    [[nodiscard]] bool is_open() const { return !closed && (!parent || parent->is_open()); }

    EventLoop& loop;
    Link& link;
    std::uint64_t id;
    v1::Client client;
    std::shared_ptr<const LeaseState> parent;
    bool closed = false;
    std::uint64_t last_call = 0;
    std::map<std::uint64_t, OnReply> callbacks;
};

ServerLink::ServerLink(EventLoop& loop, const std::string& uri) : ServerLink(std::make_shared<Transport>(loop), uri) {}

ServerLink::ServerLink(std::shared_ptr<Transport> transport, const std::string& uri)
    : loop_(transport->loop()), transport_(std::move(transport)),
      link_(std::make_unique<Link>(*transport_, uri, tell_user)) {}

ServerLink::ServerLink(EventLoop& loop, const std::string& uri, ThroughAgent /*tag*/)
    : loop_(loop), transport_(std::make_shared<Transport>(loop)),
      link_(std::make_unique<Link>([&](Connection::Handlers handlers) {
          return std::make_unique<AgentConnection>(*transport_, uri, std::move(handlers), tell_user, nullptr);
      })) {}

ServerLink::~ServerLink() = default;

void ServerLink::drain() {
    link_->drain(loop_);
}

std::string ServerLink::trouble() const {
    return link_->connection().waiting_for();
}

std::string ServerLink::server_address() const {
    return link_->connection().server_address();
}

Call& Call::operator=(Call&& other) noexcept {
    Call replaced(std::move(other));
    std::swap(lease_, replaced.lease_);
    std::swap(id_, replaced.id_);
    return *this;
}

Call::~Call() {
    if (pending()) {
        const auto lease = lease_.lock();
        lease->link.cancel(lease->id, id_);
        // Take the callback out of the map before destroying it, since it may own other calls whose destructors use the
        // map.
        lease->callbacks.extract(id_);
    }
}

bool Call::pending() const {
    const auto lease = lease_.lock();
    return lease && lease->is_open() && lease->callbacks.contains(id_);
}

Lease::Lease(ServerLink& link, const std::string& program) : Lease(link, describe_process(program)) {}

Lease::Lease(ServerLink& link, v1::Client client)
    : state_(std::make_shared<LeaseState>(link.loop_, *link.link_, random_id(), std::move(client))) {
    state_->link.open_lease(state_->id, state_->client,
                            [](const v1::Reply& message) { tell_user(message.progress()); });
}

Lease::Lease(Lease& parent, std::uint64_t id)
    : state_(std::make_shared<LeaseState>(parent.state_->loop, parent.state_->link, id, parent.state_->client)) {
    state_->parent = parent.state_;
    if (state_->is_open()) {
        state_->link.open_child_lease(id, parent.id());
    }
}

Lease::~Lease() {
    close();
}

std::uint64_t Lease::id() const {
    return state_->id;
}

Call Lease::call(v1::Request request, OnReply on_reply) {
    send(std::move(request), std::move(on_reply));
    return {state_, state_->last_call};
}

void Lease::send(v1::Request request, OnReply on_reply) {
    send_for_blocks(std::move(request), [on_reply = std::move(on_reply)](const v1::Reply& reply) {
        if (on_reply) {
            with_plain_entries(reply, on_reply);
        }
    });
}

void Lease::send_for_blocks(v1::Request request, OnReply on_reply) {
    const auto id = ++state_->last_call;
    if (!state_->is_open()) {
        return;
    }
    request.set_lease(state_->id);
    request.set_id(id);
    state_->callbacks.emplace(id, std::move(on_reply));
    state_->link.call(std::move(request), [state = state_, id](const v1::Reply& reply) {
        if (reply.has_progress()) {
            tell_user(reply.progress());
            return;
        }
        state->link.settle(state->id, id);
        if (const auto callback = state->callbacks.extract(id)) {
            callback.mapped()(reply);
        }
    });
}

v1::Reply Lease::call_and_wait(v1::Request request) {
    auto answer = error_reply(v1::Error::CANCELLED, "the lease has been closed");
    const auto waiting = call(std::move(request), [&](const v1::Reply& reply) { answer = reply; });
    state_->loop.run_until([&] { return !waiting.pending(); });
    return answer;
}

void Lease::close() {
    const bool was_open = state_->is_open();
    state_->closed = true;
    if (was_open) {
        state_->link.close_lease(state_->id);
    }
    std::exchange(state_->callbacks, {});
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
    if (identity.first_index) {
        job.set_first_index(*identity.first_index);
    }
    job.set_scheduler(identity.scheduler);
    job.set_scheduler_job(identity.scheduler_job);
    job.set_submission(identity.submission);
    job.set_restarts(identity.restarts);
    return job;
}

} // namespace rdv
