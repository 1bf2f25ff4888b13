#include "cli/submit/wait.h"

#include <algorithm>

#include <fmt/core.h>

#include "cli/command.h"
#include "cli/submit/server_file.h"
#include "status/failure.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds longest_call = 5s;
/// Schedulers are shared, and their administrators frown on frequent queries.
constexpr std::chrono::milliseconds longest_query_pause = 60s;
constexpr auto patience_with_ending_jobs = 15s;

class Waiter {
public:
    Waiter(cli::Client& client, const Plan& plan, const Submission& submission)
        : client_(client), registry_(client), plan_(plan), submission_(submission),
          title_("group " + in_quotes(plan.group)) {}

    int run(std::chrono::milliseconds timeout) {
        const auto began = Clock::now();
        for (look(); !has_ended(group_); look()) {
            report();
            if (timeout.count() != 0 && is_gathering() && Clock::now() - began >= timeout) {
                give_up("it has not started after " + format_duration(timeout));
            }
            if (Clock::now() >= next_query_) {
                check_scheduler();
            }
            await_change();
        }
        return conclude();
    }

private:
    [[nodiscard]] bool is_gathering() const { return group_.state() == v1::GroupStatus::GATHERING; }

    [[nodiscard]] std::uint64_t call_timeout_ms() const {
        return static_cast<std::uint64_t>(std::min(query_pause_, longest_call).count());
    }

    /// An empty reply if the server is away, as when it moves from one job's host to another's.
    static v1::Reply unless_away(v1::Reply reply) {
        const auto code = reply.error().code();
        const bool passes = code == v1::Error::TIMED_OUT || code == v1::Error::HISTORY_DROPPED;
        return passes ? v1::Reply{} : cli::expect_success(std::move(reply));
    }

    void look() {
        const auto reply = unless_away(client_.status(plan_.group, call_timeout_ms()));
        server_answers_ = reply.has_status();
        if (!server_answers_) {
            return;
        }
        revision_ = reply.status().revision();
        const auto& groups = reply.status().groups();
        const bool is_ours = !groups.empty() && submission_.is_part_of(groups[0]);
        name_is_taken_ = !groups.empty() && !is_ours && !has_ended(groups[0]);
        if (is_ours) {
            group_ = groups[0];
        } else if (is_gathering()) {
            group_.Clear();
        } else {
            throw std::runtime_error(title_ + " has ended, but the server no longer knows how; see the jobs' output");
        }
    }

    void await_change() {
        if (unless_away(client_.changes_after(revision_, call_timeout_ms())).has_events()) {
            client_.pause();
        }
    }

    void report() {
        const auto jobs = static_cast<std::uint64_t>(group_.members_size());
        auto text = is_gathering() ? fmt::format("{}: {} of {} jobs have arrived", title_, jobs, plan_.jobs)
                                   : fmt::format("{} runs with {}", title_, counted(jobs, "job"));
        if (text != last_report_) {
            tell_user(text);
            last_report_ = std::move(text);
        }
    }

    /// Only the scheduler knows of a job that ended before it reached the server.
    void check_scheduler() {
        const auto live = submission_.live_jobs();
        if (!server_answers_ && plan_.autostart && live.value_or(0) == 0) {
            ensure_server(plan_.uri_file);
        }
        const bool too_few = server_answers_ && is_gathering() && live && *live < plan_.least_jobs;
        // Twice in a row, because the group may have run and ended since the last look.
        if (too_few && was_too_few_) {
            give_up(fmt::format("it needs {}, but {} has only {} left; their output should say why",
                                counted(plan_.least_jobs, "job"), submission_.describe(), live.value_or(0)));
        }
        was_too_few_ = too_few;
        query_pause_ = too_few ? 1s : std::min(query_pause_ * 3 / 2, longest_query_pause);
        next_query_ = Clock::now() + query_pause_;
    }

    [[noreturn]] void give_up(const std::string& why) {
        const auto message = fmt::format("cancelled {}: {}", title_, why);
        if (!name_is_taken_) {
            registry_.cancel(plan_.group, submission_.id);
        }
        static_cast<void>(submission_.withdraw());
        registry_.forget(plan_.group, submission_);
        throw std::runtime_error(message);
    }

    /// Lets the members' jobs end, so that their output is complete, and withdraws those that never came.
    void clear_queue() {
        const auto absent = plan_.jobs - std::min(plan_.jobs, static_cast<std::uint32_t>(group_.members_size()));
        const auto deadline = Clock::now() + patience_with_ending_jobs;
        auto live = submission_.live_jobs();
        for (; live > absent && Clock::now() < deadline; live = submission_.live_jobs()) {
            client_.pause();
        }
        if (live > 0U && live <= absent) {
            static_cast<void>(submission_.withdraw());
        }
    }

    int conclude() {
        try {
            registry_.forget(plan_.group, submission_);
            clear_queue();
        } catch (const std::runtime_error& error) {
            tell_user(error.what());
        }
        if (group_.state() == v1::GroupStatus::FAILED) {
            tell_user(fmt::format("{} failed: {}", title_, group_.failure()));
            return exit_status_of(group_.cause());
        }
        const std::chrono::milliseconds took(group_.ended_ms() - group_.sealed_ms());
        tell_user(fmt::format("{} finished after running for {}", title_, format_duration(took)));
        return 0;
    }

    cli::Client& client_;
    Registry registry_;
    const Plan& plan_;
    const Submission& submission_;
    std::string title_;
    /// Empty, which counts as gathering, while none of the jobs is there.
    v1::GroupStatus group_;
    std::uint64_t revision_ = 0;
    bool server_answers_ = false;
    /// By other jobs than the submission's, which are not ours to cancel.
    bool name_is_taken_ = false;
    std::string last_report_;
    std::chrono::milliseconds query_pause_ = 1s;
    Clock::time_point next_query_ = Clock::now() + query_pause_;
    bool was_too_few_ = false;
};

} // namespace

int wait_for_group(cli::Client& client, const Plan& plan, const Submission& submission,
                   std::chrono::milliseconds timeout) {
    return Waiter(client, plan, submission).run(timeout);
}

} // namespace rdv::submit
