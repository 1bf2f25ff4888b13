#include "tests/benchmarks/hours/model_scheduler.h"

#include <algorithm>

namespace rdv::hours {
namespace {

/// How many hosts will be free from each time on, if every job runs until its limit.
class Forecast {
public:
    Forecast(Seconds now, std::uint32_t free_hosts, std::vector<Job> running) : spans_{{now, free_hosts}} {
        std::ranges::sort(running, {}, [](const Job& job) { return job.start + job.limit; });
        for (const auto& job : running) {
            spans_[split_at(job.start + job.limit)].free += job.hosts;
        }
    }

    [[nodiscard]] Seconds earliest_start(const Job& job) const {
        auto start = spans_.front().from;
        for (std::size_t at = 0; at + 1 < spans_.size() && spans_[at].from < start + job.limit; ++at) {
            start = spans_[at].free < job.hosts ? spans_[at + 1].from : start;
        }
        return start;
    }

    void take(const Job& job) {
        const auto first = split_at(job.start);
        for (auto at = split_at(job.start + job.limit); at > first; --at) {
            spans_[at - 1].free -= job.hosts;
        }
    }

private:
    struct Span {
        Seconds from;
        std::uint32_t free;
    };

    std::size_t split_at(Seconds time) {
        auto span = std::ranges::lower_bound(spans_, time, {}, &Span::from);
        if (span == spans_.end() || span->from != time) {
            span = spans_.insert(span, {time, std::prev(span)->free});
        }
        return static_cast<std::size_t>(span - spans_.begin());
    }

    std::vector<Span> spans_;
};

} // namespace

Seconds ModelScheduler::next_event() const {
    auto next = log_.empty() ? never : log_.front().submitted;
    for (const auto& job : running_) {
        next = std::min(next, job.start + job.run_time);
    }
    return next;
}

void ModelScheduler::advance_to(Seconds time) {
    while (now_ < time) {
        const auto event = next_event();
        const auto until = std::clamp(event, now_, time);
        for (const auto& job : running_) {
            host_seconds_ += job.id == 0 ? 0 : static_cast<double>(job.hosts * (until - now_));
        }
        now_ = until;
        if (event > now_) {
            return;
        }
        std::erase_if(running_, [&](const Job& job) {
            const bool has_ended = job.start + job.run_time <= now_;
            free_hosts_ += has_ended ? job.hosts : 0;
            return has_ended;
        });
        for (; !log_.empty() && log_.front().submitted <= now_; log_ = log_.subspan(1)) {
            queued_.push_back(log_.front());
        }
        schedule();
    }
}

std::uint32_t ModelScheduler::submit(std::uint32_t hosts, Seconds limit) {
    queued_.push_back({.submitted = now_, .run_time = limit, .limit = limit, .hosts = hosts, .id = ++last_id_});
    schedule();
    return last_id_;
}

void ModelScheduler::end(std::uint32_t id) {
    if (const auto job = std::ranges::find(running_, id, &Job::id); job != running_.end()) {
        free_hosts_ += job->hosts;
        running_.erase(job);
    }
    std::erase_if(queued_, [id](const Job& job) { return job.id == id; });
    schedule();
}

void ModelScheduler::schedule() {
    Forecast forecast(now_, free_hosts_, running_);
    auto reservations = reservations_;
    for (auto& job : queued_) {
        job.start = reservations > 0 || job.hosts <= free_hosts_ ? forecast.earliest_start(job) : never;
        if (job.start == now_) {
            free_hosts_ -= job.hosts;
            running_.push_back(job);
        } else if (reservations > 0) {
            --reservations;
        } else {
            job.start = never;
            continue;
        }
        forecast.take(job);
    }
    std::erase_if(queued_, [&](const Job& job) { return job.start == now_; });
}

} // namespace rdv::hours
