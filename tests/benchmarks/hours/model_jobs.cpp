#include "tests/benchmarks/hours/model_jobs.h"

#include <cmath>
#include <csignal>

namespace rdv::hours {
namespace {

constexpr core::StreamId stream = 1;
constexpr core::LeaseId supervisors_lease = 1;
constexpr std::uint32_t most_restarts = 60;
constexpr std::uint64_t default_last_call_ms = 30'000;

core::Time server_time(Seconds time) {
    return core::Time(std::chrono::milliseconds(server_ms(time)));
}

/// Nothing fails in the model, so nobody needs heartbeats.
core::Settings settings() {
    return {.lease = std::chrono::seconds(10 * longest_way)};
}

} // namespace

std::int64_t server_ms(Seconds time) {
    return (time + hour) * 1000;
}

ModelJobs::ModelJobs(const Work& work, Seconds now)
    : work_(work), now_(now), core_(settings(), server_time(now), 0, {}), last_lease_(supervisors_lease),
      host_seconds_left_(work.host_seconds()) {
    open_lease(supervisors_lease);
}

void ModelJobs::start(const Job& job) {
    v1::Request request;
    auto& join = *request.mutable_join_group();
    join.set_name(group_name);
    join.set_jobs(work_.hosts);
    join.set_min_jobs(work_.least_hosts);
    join.set_last_call_ms(default_last_call_ms);
    auto& policy = *join.mutable_policy();
    policy.set_counts_hosts(true);
    policy.set_stretch_ms(stretch * 1000);
    if (work_.is_long()) {
        policy.set_max_restarts(most_restarts);
        policy.set_warn_signal(SIGUSR1);
        policy.set_warn_ms(warning * 1000);
    }
    auto& own = *join.mutable_job();
    own.set_ranks(1);
    own.set_submission(group_name);
    own.set_submitted(true);
    own.set_scheduler_job(std::to_string(job.id));
    own.set_array_index(job.id);
    own.set_nodes(job.hosts);
    own.set_time_left_ms(static_cast<std::uint64_t>(job.limit) * 1000);
    for (std::uint32_t node = 0; node < job.hosts; ++node) {
        own.set_node(node);
        const auto lease = ++last_lease_;
        jobs_[lease] = job.id;
        open_lease(lease);
        send(lease, request, [this, lease](const v1::Reply& reply) {
            reply.has_seat() ? await_step(lease, reply.seat().group_id(), 0) : exit(lease);
        });
    }
    launchers_[job.id] = job.hosts;
    settle();
}

void ModelJobs::kill(std::uint32_t job) {
    for (const auto& [lease, its_job] : std::map(jobs_)) {
        if (its_job == job) {
            exit(lease);
        }
    }
    launchers_.erase(job);
    settle();
}

void ModelJobs::exit(core::LeaseId lease) {
    if (const auto job = jobs_.extract(lease)) {
        --launchers_.at(job.mapped());
        v1::Request request;
        request.mutable_close_lease();
        send(lease, request);
    }
}

void ModelJobs::await_step(core::LeaseId lease, std::uint64_t group, std::uint64_t after) {
    v1::Request request;
    request.mutable_await_step()->set_group_id(group);
    request.mutable_await_step()->set_after(after);
    send(lease, request, [this, lease, group](const v1::Reply& reply) {
        if (!reply.has_assignment()) {
            exit(lease);
            return;
        }
        const auto& plan = reply.assignment().plan();
        if (!attempt_) {
            const auto hosts = static_cast<double>(plan.part_sizes_size());
            const auto from = now_ + time_to_start;
            attempt_ = {.step = plan.step_id(),
                        .hosts = hosts,
                        .computes_from = from,
                        .ends = from + std::llround(std::ceil(host_seconds_left_ / hosts))};
            first_start_ = first_start_.value_or(now_);
            follow_attempt(0);
        }
        attempt_->parts[reply.assignment().part()] = lease;
        await_step(lease, group, plan.sequence());
    });
}

void ModelJobs::follow_attempt(std::uint64_t known_revision) {
    v1::Request request;
    request.mutable_follow_step()->set_step_id(attempt_.value().step);
    request.mutable_follow_step()->set_known_revision(known_revision);
    send(supervisors_lease, request, [this](const v1::Reply& reply) {
        const auto& step = reply.step();
        if (!attempt_ || attempt_->step != step.id()) {
            return;
        }
        if (step.has_failure()) {
            end_attempt();
            return;
        }
        if (step.warned() && !std::exchange(attempt_->is_warned, true)) {
            host_seconds_left_ -=
                attempt_->hosts * static_cast<double>(std::max<Seconds>(now_ - attempt_->computes_from, 0));
            attempt_->ends = now_ + time_to_save;
        }
        follow_attempt(step.revision());
    });
}

void ModelJobs::end_attempt() {
    const auto attempt = std::exchange(attempt_, std::nullopt).value();
    for (const auto& [part, lease] : attempt.parts) {
        v1::Request request;
        request.mutable_report_step()->set_step_id(attempt.step);
        request.mutable_report_step()->set_part(part);
        request.mutable_report_step()->set_done(true);
        if (jobs_.contains(lease)) {
            send(lease, request);
        }
    }
}

Seconds ModelJobs::next_event() const {
    const auto alarm = core_.next_alarm().value_or(server_time(now_ + longest_way));
    return std::min(attempt_ ? attempt_->ends : never,
                    now_ + std::chrono::ceil<std::chrono::seconds>(alarm - server_time(now_)).count());
}

void ModelJobs::advance_to(Seconds time) {
    has_changed_ |= next_event() <= time;
    now_ = time;
    core_.advance_to(server_time(time));
    if (attempt_ && attempt_->ends <= now_) {
        has_finished_ = !attempt_->is_warned;
        end_attempt();
    }
    settle();
}

void ModelJobs::call(v1::Request request) {
    send(supervisors_lease, std::move(request), [](const v1::Reply& reply) {
        if (reply.has_error()) {
            throw std::runtime_error(reply.error().message());
        }
    });
    settle();
}

std::optional<v1::Status> ModelJobs::new_status() {
    return std::exchange(has_changed_, false) ? std::optional(core_.status(group_name)) : std::nullopt;
}

void ModelJobs::open_lease(core::LeaseId lease) {
    v1::Request request;
    request.mutable_open_lease()->mutable_client()->set_host("host" + std::to_string(lease));
    send(lease, request);
}

void ModelJobs::send(core::LeaseId lease, v1::Request request, OnReply on_reply) {
    request.set_lease(lease);
    request.set_id(++last_call_);
    if (on_reply) {
        open_calls_[last_call_] = std::move(on_reply);
    }
    *outbox_.add_requests() = std::move(request);
    has_changed_ = true;
}

void ModelJobs::settle() {
    do {
        core_.receive(stream, std::exchange(outbox_, {}));
        static_cast<void>(core_.take_changes());
        core_.changes_stored();
        const auto effects = core_.take_effects();
        for (const auto& roll_call : effects.roll_calls) {
            outbox_.set_present(roll_call.number);
            has_changed_ = true;
        }
        for (const auto& delivery : effects.deliveries) {
            v1::Reply reply;
            if (const auto call = open_calls_.extract(delivery.call.id);
                call && reply.ParseFromString(*delivery.body + delivery.suffix)) {
                auto& settled = *outbox_.add_settled();
                settled.set_lease(delivery.call.lease);
                settled.set_id(delivery.call.id);
                call.mapped()(reply);
            }
        }
    } while (outbox_.ByteSizeLong() > 0);
}

} // namespace rdv::hours
