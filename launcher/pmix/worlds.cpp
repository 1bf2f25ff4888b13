#include "launcher/pmix/worlds.h"

#include <algorithm>
#include <memory>

#include <fmt/core.h>

namespace rdv::launch {
namespace {

/// This many ended worlds stay registered, because the ranks may still be disconnecting from one that has just ended.
constexpr std::size_t kept_ended_worlds = 16;

} // namespace

Worlds::Worlds(StepLink& link, PmixServer& server, OnStatus on_status)
    : link_(link), server_(server), on_status_(std::move(on_status)) {
    admit(link_.id());
    known_[link_.id()] = link_.world();
}

bool Worlds::admit(std::uint64_t step_id) {
    const bool distinct = job_ids_.add(ompi::namespace_of(step_id));
    if (!distinct) {
        link_.fail(fmt::format("Open MPI would take {} for another job that it has met, by a rare collision of "
                               "job ids; start that group again",
                               ompi::namespace_of(step_id)));
    }
    return distinct;
}

void Worlds::learn(std::vector<std::uint64_t> step_ids, const PmixHost::OnDone& done) {
    const auto is_known = [this](std::uint64_t id) { return known_.contains(id); };
    const auto wanted = std::make_shared<const std::vector<std::uint64_t>>(step_ids);
    std::erase_if(step_ids, is_known);
    if (step_ids.empty()) {
        done(true);
        return;
    }
    const auto missing = std::make_shared<std::size_t>(step_ids.size());
    for (const auto id : step_ids) {
        v1::Request request;
        request.mutable_describe_step()->set_step_id(id);
        link_.lease().send(std::move(request), [=, this](const v1::Reply& reply) {
            if (!reply.has_error() && admit(id) && !is_known(id)) {
                server_.add_other_world(known_[id] = world_of(reply.assignment().plan()));
                forget_after_its_end(id, 0);
            }
            if (--*missing == 0) {
                done(std::ranges::all_of(*wanted, is_known));
            }
        });
    }
}

void Worlds::forget_after_its_end(std::uint64_t step_id, std::uint64_t known_revision) {
    v1::Request request;
    request.mutable_follow_step()->set_step_id(step_id);
    request.mutable_follow_step()->set_known_revision(known_revision);
    link_.lease().send(std::move(request), [this, step_id](const v1::Reply& reply) {
        // Keep the world. A step that the server has forgotten may still be running.
        if (!reply.has_step()) {
            return;
        }
        on_status_(reply.step());
        if (reply.step().ended_ms() == 0) {
            forget_after_its_end(step_id, reply.step().revision());
            return;
        }
        ended_.push_back(step_id);
        if (ended_.size() > kept_ended_worlds) {
            server_.remove_other_world(ended_.front());
            known_.erase(ended_.front());
            ended_.pop_front();
        }
    });
}

} // namespace rdv::launch
