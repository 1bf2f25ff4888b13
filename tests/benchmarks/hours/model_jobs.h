// The launchers and the program of one group, as the real core of the server sees them.
#pragma once

#include <functional>
#include <map>

#include "server/core/core.h"
#include "tests/benchmarks/hours/ways.h"

namespace rdv::hours {

/// The group's name, and the id of its submission.
inline constexpr const char* group_name = "work";

class ModelJobs {
public:
    ModelJobs(const Work& work, Seconds now);

    /// A launcher joins the group on each of the job's hosts.
    void start(const Job& job);
    /// The scheduler has ended the job.
    void kill(std::uint32_t job);
    /// The jobs that it has started, and how many launchers each has left.
    [[nodiscard]] const std::map<std::uint32_t, std::uint32_t>& launchers() const { return launchers_; }

    [[nodiscard]] Seconds next_event() const;
    void advance_to(Seconds time);

    /// On the supervisor's lease. Throws if the server refuses it.
    void call(v1::Request request);
    /// Nothing unless it may have changed since the last time.
    [[nodiscard]] std::optional<v1::Status> new_status();

    [[nodiscard]] std::optional<Seconds> first_start() const { return first_start_; }
    [[nodiscard]] bool has_finished() const { return has_finished_; }

private:
    using OnReply = std::function<void(const v1::Reply&)>;
    struct Attempt {
        std::uint64_t step = 0;
        /// The lease of each part's launcher.
        std::map<std::uint32_t, core::LeaseId> parts;
        double hosts = 0;
        Seconds computes_from = 0;
        Seconds ends = 0;
        bool is_warned = false;
    };

    void open_lease(core::LeaseId lease);
    void send(core::LeaseId lease, v1::Request request, OnReply on_reply = {});
    /// Lets every message arrive.
    void settle();
    void await_step(core::LeaseId lease, std::uint64_t group, std::uint64_t after);
    void follow_attempt(std::uint64_t known_revision);
    void end_attempt();
    void exit(core::LeaseId lease);

    const Work work_;
    Seconds now_;
    core::Core core_;
    v1::Upstream outbox_;
    std::uint64_t last_call_ = 0;
    std::map<std::uint64_t, OnReply> open_calls_;
    bool has_changed_ = true;
    /// For each launcher's lease.
    std::map<core::LeaseId, std::uint32_t> jobs_;
    std::map<std::uint32_t, std::uint32_t> launchers_;
    core::LeaseId last_lease_;
    std::optional<Attempt> attempt_;
    /// Counted from the last checkpoint.
    double host_seconds_left_;
    std::optional<Seconds> first_start_;
    bool has_finished_ = false;
};

/// The server's clock never shows 0, which stands for "not yet".
[[nodiscard]] std::int64_t server_ms(Seconds time);

} // namespace rdv::hours
