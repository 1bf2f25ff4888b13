#include "cli/submit/wait.h"

#include <algorithm>

#include <fmt/core.h>

#include "cli/command.h"
#include "cli/submit/server_file.h"
#include "cli/submit/shapes.h"
#include "launcher/placement/layout.h"
#include "status/failure.h"
#include "supervisor/supervisor.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds longest_pause_without_server = 60s;

class Waiter {
public:
    Waiter(cli::Client& client, const Recipe& recipe, const Submission& submission)
        : client_(client), registry_(client), supervisor_(client, recipe, submission), recipe_(recipe),
          submission_id_(submission.id), title_("group " + in_quotes(recipe.group())) {}

    int run(std::chrono::milliseconds timeout) {
        const auto began = Clock::now();
        for (look(); !has_ended(group_); look()) {
            report();
            report_shared_hosts();
            if (timeout.count() != 0 && !has_started_ && Clock::now() - began >= timeout) {
                give_up("it has not started after " + format_duration(timeout));
            }
            if (!server_answers_) {
                revive_server();
            } else if (const auto why = tend()) {
                give_up(*why);
            }
            if (unless_away(client_.changes_after(revision_, supervisor_.idle_ms())).has_events()) {
                client_.pause();
            }
        }
        report_shared_hosts();
        return conclude();
    }

private:
    [[nodiscard]] bool is_gathering() const { return group_.state() == v1::GroupStatus::GATHERING; }
    [[nodiscard]] std::chrono::milliseconds grace() const {
        return std::chrono::milliseconds(group_.policy().grace_ms());
    }

    /// An empty reply if the server is away, as when it moves from one job's host to another's.
    static v1::Reply unless_away(v1::Reply reply) {
        const auto code = reply.error().code();
        const bool passes = code == v1::Error::TIMED_OUT || code == v1::Error::HISTORY_DROPPED;
        return passes ? v1::Reply{} : cli::expect_success(std::move(reply));
    }

    void look() {
        const auto reply = unless_away(client_.status(recipe_.group(), supervisor_.idle_ms()));
        server_answers_ = reply.has_status();
        if (!server_answers_) {
            return;
        }
        revision_ = reply.status().revision();
        now_ms_ = reply.status().now_ms();
        const auto& groups = reply.status().groups();
        const bool is_ours = !groups.empty() && is_part_of(submission_id_, groups[0]);
        name_is_taken_ = !groups.empty() && !is_ours && !has_ended(groups[0]);
        if (is_ours) {
            group_ = groups[0];
        } else if (is_gathering()) {
            group_.Clear();
        } else {
            throw std::runtime_error(title_ + " has ended, but the server no longer knows how; see the jobs' output");
        }
        has_started_ |= !is_gathering() && (!recipe_.held() || group_.vacancies() == 0 || !group_.steps().empty());
    }

    [[nodiscard]] std::string progress() const {
        const auto places = static_cast<std::uint32_t>(group_.members_size());
        const auto jobs = jobs_present(group_) - static_cast<std::uint32_t>(group_.late_jobs_size());
        const auto all = count_members(recipe_);
        const auto* noun = all == recipe_.jobs() ? "job" : "node";
        if (is_gathering() || (recipe_.held() && group_.vacancies() > 0)) {
            return fmt::format("{}: {} of {} {}s have arrived", title_, std::min(jobs, all), all, noun);
        }
        if (recipe_.held()) {
            return fmt::format("{} holds {}", title_, counted(all, noun));
        }
        const bool runs = std::ranges::count(group_.steps(), v1::StepStatus::RUNNING, &v1::StepStatus::state) > 0;
        if (!runs && group_.vacancies() > 0) {
            return fmt::format("{} waits for {} to start again", title_, counted(group_.vacancies(), noun));
        }
        return fmt::format("{} runs with {}{}", title_, counted(places, noun),
                           group_.restarts() == 0 ? "" : ", after " + counted(group_.restarts(), "restart"));
    }

    void report() {
        if (auto text = progress(); text != last_report_) {
            tell_user(text);
            last_report_ = std::move(text);
        }
    }

    void report_shared_hosts() {
        if (has_started_ && !std::exchange(has_looked_at_hosts_, true)) {
            std::vector<std::string> hosts;
            for (const auto& member : group_.members()) {
                hosts.push_back(member.client().host());
            }
            if (const auto warning = launch::shared_host_warning(std::move(hosts))) {
                tell_user(*warning);
            }
        }
    }

    std::optional<std::string> tend() {
        try {
            return supervisor_.leads() ? supervisor_.tend(group_, now_ms_) : std::nullopt;
        } catch (const std::runtime_error& error) {
            // The next look tells a server that is away from one that has gone for good.
            tell_user(error.what());
            return std::nullopt;
        }
    }

    /// Once no job is left to do it. The state has how the group ended.
    void revive_server() {
        if (!recipe_.autostart() || Clock::now() < next_revival_) {
            return;
        }
        if (supervisor_.last_known_submission().live_jobs().value_or(0) == 0) {
            ensure_server(recipe_.uri_file());
        }
        revival_pause_ = std::min(revival_pause_ * 3 / 2, longest_pause_without_server);
        next_revival_ = Clock::now() + revival_pause_;
    }

    [[noreturn]] void give_up(const std::string& why) {
        const auto submission = supervisor_.current_submission();
        if (!name_is_taken_) {
            registry_.cancel(recipe_.group(), submission.id, why);
        }
        registry_.forget(recipe_.group(), submission);
        static_cast<void>(submission.withdraw(grace()));
        throw std::runtime_error(fmt::format("cancelled {}: {}", title_, why));
    }

    int conclude() {
        try {
            const auto submission = supervisor_.current_submission();
            supervisor_.resign();
            supervisor_.clear_up_after(group_);
            // Their output is complete only then.
            submission.await_running_jobs(grace());
            if (submission.live_jobs().value_or(0) == 0) {
                registry_.forget(recipe_.group(), submission);
            }
        } catch (const std::runtime_error& error) {
            tell_user(error.what());
        }
        if (group_.state() == v1::GroupStatus::FAILED) {
            tell_user(fmt::format("{} failed: {}", title_, group_.failure()));
            tell_user(pointer_to_why(recipe_.group()));
            return exit_status_of(group_.cause());
        }
        const std::chrono::milliseconds took(group_.ended_ms() - group_.sealed_ms());
        const auto interrupted =
            group_.members_size() - std::ranges::count(group_.members(), 0, &v1::Member::interrupted_by);
        tell_user(fmt::format("{} finished after running for {}{}", title_, format_duration(took),
                              interrupted == 0 ? ""
                                               : fmt::format(", but a signal had interrupted {}",
                                                             counted(static_cast<std::uint64_t>(interrupted), "job"))));
        return 0;
    }

    cli::Client& client_;
    Registry registry_;
    Supervisor supervisor_;
    const Recipe& recipe_;
    std::string submission_id_;
    std::string title_;
    /// Empty, which counts as gathering, while none of the jobs is there.
    v1::GroupStatus group_;
    std::uint64_t revision_ = 0;
    std::int64_t now_ms_ = 0;
    bool server_answers_ = false;
    bool has_started_ = false;
    bool has_looked_at_hosts_ = false;
    /// By other jobs than the submission's, which are not ours to cancel.
    bool name_is_taken_ = false;
    std::string last_report_;
    std::chrono::milliseconds revival_pause_ = 1s;
    Clock::time_point next_revival_;
};

} // namespace

int wait_for_group(cli::Client& client, const Recipe& recipe, const Submission& submission,
                   std::chrono::milliseconds timeout) {
    return Waiter(client, recipe, submission).run(timeout);
}

} // namespace rdv::submit
