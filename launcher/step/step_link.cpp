#include "launcher/step/step_link.h"

#include <fmt/core.h>

#include "launcher/process/life_cycle.h"
#include "proto/steps.h"
#include "transport/fence_result.h"

namespace rdv::launch {
namespace {

const char* family_of(char protocol) {
    return protocol == static_cast<char>(StepLink::Protocol::pmix) ? "Open MPI" : "an MPI of the MPICH family";
}

} // namespace

World world_of(const v1::Plan& plan) {
    return {plan.step_id(),
            Layout({plan.part_sizes().begin(), plan.part_sizes().end()}),
            {plan.hosts().begin(), plan.hosts().end()},
            plan.universe(),
            plan.root() != 0 ? plan.root() : plan.step_id(),
            plan.order().parent()};
}

StepLink::StepLink(Lease& member, const v1::Assignment& assignment, OnFailure on_failure)
    : member_(member), world_(world_of(assignment.plan())), part_(assignment.part()),
      lease_(member, lease_of_part(id(), part_)), on_failure_(std::move(on_failure)) {}

void StepLink::gather(const std::string& topic, std::string data, OnEntries on_entries) {
    enter(topic, std::move(data),
          [this, on_entries = std::move(on_entries)](const v1::Reply& reply, const Entries& entries) {
              reply.has_error() ? fail(reply.error().message(), "the ranks cannot start") : on_entries(entries);
          });
}

void StepLink::gather_for_mpi(Protocol protocol, const std::string& data, const OnEntries& on_entries) {
    const char own = static_cast<char>(protocol);
    const bool only_a_barrier = wired_up_ && data.empty();
    enter(
        "mpi", own + data,
        [this, own, only_a_barrier, on_entries](const v1::Reply& reply, Entries entries) {
            // A server that was stopped will never answer. That is no failure for MPI_Finalize, which can do without
            // its barrier.
            if (reply.has_error() && !(only_a_barrier && reply.error().code() == v1::Error::STOPPED)) {
                fail(reply.error().message(),
                     wired_up_ ? "the ranks wait in MPI in vain" : "the ranks wait in MPI_Init in vain");
                return;
            }
            for (std::uint32_t part = 0; part < entries.size(); ++part) {
                if (entries[part].empty()) {
                    continue;
                }
                if (!entries[part].starts_with(own)) {
                    fail(fmt::format("rank {} uses {} but rank {} uses {}; build all programs of a group with one MPI",
                                     first_rank(), family_of(own), layout().first_rank(part),
                                     family_of(entries[part][0])),
                         "the MPIs clash");
                    return;
                }
                entries[part].remove_prefix(1);
            }
            on_entries(entries);
            if (!std::exchange(wired_up_, true)) {
                v1::ReportStep news;
                news.set_wired_up(true);
                report(std::move(news));
            }
        },
        // Ranks that have saved their state must get through MPI_Finalize.
        only_a_barrier ? Action([this, on_entries] { enter_after_failure("mpi", [on_entries] { on_entries({}); }); })
                       : Action());
}

void StepLink::await_others(const std::string& topic, const Action& done) {
    enter(
        topic, {}, [done](const v1::Reply& /*reply*/, const Entries& /*entries*/) { done(); },
        [this, topic, done] { enter_after_failure(topic, done); });
}

void StepLink::enter_after_failure(const std::string& topic, const Action& done) {
    auto request = next_round(topic + "/after-failure", {});
    request.mutable_enter_fence()->set_after_failure(true);
    lease_.send(std::move(request), [done](const v1::Reply& /*reply*/) { done(); });
}

v1::Request StepLink::next_round(const std::string& topic, std::string data) {
    v1::Request request;
    auto& fence = *request.mutable_enter_fence();
    fence.set_name("rdv/run/" + topic);
    fence.set_size(layout().parts());
    fence.set_round(++rounds_[topic]);
    fence.set_step_id(id());
    fence.set_without_lost_parts(skips_lost_parts_);
    auto& entry = *fence.add_entries();
    entry.set_rank(part_);
    entry.set_data(std::move(data));
    return request;
}

void StepLink::enter(const std::string& topic, std::string data, OnResult on_result, Action after_failure) {
    if (layout().parts() == 1) {
        on_result({}, {data});
        return;
    }
    lease_.send_for_blocks(
        next_round(topic, std::move(data)),
        [this, on_result = std::move(on_result), after_failure = std::move(after_failure)](const v1::Reply& reply) {
            if (reply.error().has_failure()) {
                on_failure_(reply.error().failure());
                if (after_failure) {
                    after_failure();
                }
                return;
            }
            std::string bytes;
            Entries entries;
            try {
                entries = unpack_entries(reply.fence(), bytes);
            } catch (const std::runtime_error& error) {
                fail(error.what());
                return;
            }
            on_result(reply, std::move(entries));
        });
}

v1::Request StepLink::request_for(v1::ReportStep news) const {
    news.set_step_id(id());
    news.set_part(part_);
    v1::Request request;
    *request.mutable_report_step() = std::move(news);
    return request;
}

void StepLink::report(v1::ReportStep news) {
    member_.send(request_for(std::move(news)));
}

Call StepLink::report(v1::ReportStep news, OnReply on_reply) {
    return member_.call(request_for(std::move(news)), std::move(on_reply));
}

void StepLink::set_fails_alone(bool is_alone) {
    if (std::exchange(fails_alone_, is_alone) != is_alone) {
        v1::ReportStep news;
        news.set_fails_alone(is_alone);
        report(std::move(news));
    }
}

void StepLink::fail(std::string_view cause, std::string_view what) const {
    on_failure_(launcher_failure(host_name(), cause, what));
}

} // namespace rdv::launch
