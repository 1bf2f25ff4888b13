#include "status/diagnosis.h"

#include <algorithm>

#include <fmt/format.h>

#include "status/attendance.h"
#include "status/failure.h"
#include "status/submission.h"
#include "status/summary.h"
#include "status/timing.h"
#include "support/text.h"

namespace rdv {
namespace {

class Examiner {
public:
    Examiner(const std::string& name, const v1::Status& status, const Inquiries& inquiries)
        : status_(status), now_ms_(status.now_ms()), inquiries_(inquiries), found_{.group = name} {}

    Diagnosis of_queued(const v1::Submission& queued) {
        found_.state = "queued";
        found_.waiting_host_ms = status_.withdrawals().waited_ms();
        say(printable(fmt::format("submitted {} as {}; none of its jobs is at the server",
                                  ago(queued.submitted_ms(), now_ms_), title_of(queued))));
        look_ahead({}, queued.least_jobs());
        if (const auto& gone = status_.withdrawals().last();
            !gone.empty() && gone.rbegin()->job().left_ms() >= queued.submitted_ms()) {
            add_withdrawals();
        } else {
            found_.waiting_host_ms = 0;
        }
        return std::move(found_);
    }

    Diagnosis of_abandoned() {
        const auto& gone = status_.withdrawals();
        found_.state = "abandoned";
        found_.kind = "gave_up";
        found_.waiting_host_ms = gone.waited_ms();
        say(fmt::format("never started: its last job gave up {}", ago(gone.last().rbegin()->job().left_ms(), now_ms_)));
        add_withdrawals();
        look_ahead({}, 0);
        return std::move(found_);
    }

    Diagnosis of(const v1::GroupStatus& group) {
        found_.state = name_of(group.state());
        found_.waiting_host_ms = group.waiting_host_ms();
        found_.running_host_ms = group.running_host_ms();
        switch (group.state()) {
        case v1::GroupStatus::GATHERING:
            examine_gathering(group);
            break;
        case v1::GroupStatus::RUNNING:
            examine_running(group);
            break;
        case v1::GroupStatus::FAILED:
            examine_failed(group, fmt::format("failed {}: ", ago(group.ended_ms(), now_ms_)));
            break;
        default:
            examine_finished(group);
        }
        add_predecessor(group);
        return std::move(found_);
    }

private:
    void say(std::string line) { found_.lines.push_back(std::move(line)); }

    /// The first cause is the diagnosis's own.
    void tell(const std::string& lead, const Cause& cause) {
        if (found_.kind.empty() || found_.kind == "waiting") {
            found_.kind = cause.kind;
        }
        if (found_.job == nullptr) {
            found_.job = cause.job;
            found_.scheduler_says = cause.scheduler_says;
        }
        say(lead + cause.lines.front());
        std::for_each(cause.lines.begin() + 1, cause.lines.end(), [this](const auto& line) { say(line); });
        add_files_of(cause.job);
    }

    void add_files_of(const v1::Member* job) {
        for (int i = 0; job != nullptr && i < job->job().output_files_size(); ++i) {
            if (const auto& path = job->job().output_files(i);
                std::ranges::count(found_.files, path, &FileToRead::path) == 0) {
                found_.files.push_back({path, title_of(*job)});
            }
        }
    }

    void show_evidence(const v1::GroupStatus& group, const v1::StepStatus& step) {
        if (found_.step != nullptr) {
            return;
        }
        found_.step = &step;
        if (step.failure().has_rank()) {
            add_files_of(job_of_rank(group, &step, step.failure().rank()));
        }
        for (const auto& error : step.evidence().errors()) {
            add_files_of(job_of_rank(group, &step, error.rank()));
        }
        add_files_of(job_of_rank(group, &step, 0));
        if (const auto open = std::ranges::count(step.parts(), 0, &v1::PartStatus::done_ms); open > 0) {
            say(fmt::format("the last lines of {} have not reached the server",
                            counted(static_cast<std::uint64_t>(open), "job")));
        }
    }

    void add_failed_step(const v1::GroupStatus& group) {
        if (const auto* step = failed_step_of(group)) {
            tell(fmt::format("{} failed{}: ", title_of(group, *step),
                             step->failed_ms() == 0 ? "" : " " + ago(step->failed_ms(), now_ms_)),
                 cause_of(group, step->failure(), step, inquiries_.about_job));
            show_evidence(group, *step);
        }
    }

    void examine_failed(const v1::GroupStatus& group, const std::string& lead) {
        const auto* step = failed_step_of(group);
        const bool is_the_steps = failed_with(group, step);
        tell(lead, cause_of(group, group.cause(), is_the_steps ? step : nullptr, inquiries_.about_job));
        is_the_steps ? show_evidence(group, *step) : add_failed_step(group);
    }

    void examine_finished(const v1::GroupStatus& group) {
        say(summary_of(group, now_ms_).front());
        const auto job = std::ranges::find_if(group.members(), &v1::Member::interrupted_by);
        if (job != group.members().end()) {
            tell("but ", with_scheduler_line(ending_of(group, *job, job->interrupted_ms(), inquiries_.about_job)));
        }
        const auto kind = found_.kind;
        add_failed_step(group);
        found_.kind = kind;
    }

    void examine_gathering(const v1::GroupStatus& group) {
        const auto summary = summary_of(group, now_ms_);
        say(fmt::format("{}: {}", summary.at(0), summary.at(1)));
        const std::size_t least = group.min_jobs() != 0 ? group.min_jobs() : group.jobs();
        look_ahead(group, least - std::min(least, static_cast<std::size_t>(group.members_size())));
        add_withdrawals();
    }

    void examine_running(const v1::GroupStatus& group) {
        say(summary_of(group, now_ms_).front());
        const auto troubles = troubles_of_jobs(group);
        std::ranges::for_each(troubles, [this](const auto& line) { say(line); });
        const auto silent = std::ranges::find(group.members(), v1::Member::UNREACHABLE, &v1::Member::state);
        if (silent != group.members().end()) {
            found_.kind = "out_of_contact";
            found_.job = &*silent;
            found_.scheduler_says = inquiries_.about_job(*silent).text;
            if (!found_.scheduler_says.empty()) {
                say(fmt::format("of {} the scheduler says: {}", title_of(*silent), found_.scheduler_says));
            }
            add_files_of(found_.job);
        }
        add_failed_step(group);
        if (group.vacancies() > 0) {
            say(counted(group.vacancies(), "place") + " to fill");
            const std::size_t optional = group.min_jobs() != 0 ? group.jobs() - group.min_jobs() : 0;
            look_ahead(group, group.vacancies() - std::min<std::size_t>(group.vacancies(), optional));
        } else if (troubles.empty()) {
            add_course(group);
        }
    }

    /// For a group in which the server sees nothing wrong.
    void add_course(const v1::GroupStatus& group) {
        const auto phases = phases_of(group, now_ms_);
        const auto phase = std::ranges::find(phases, Phase::State::under_way, &Phase::state);
        // Where no job is through, none in particular holds the phase up.
        const auto& members = group.members();
        const bool some_are_through =
            phase != phases.end() &&
            (phase->name == staging_phase ? std::ranges::any_of(members, &v1::Member::staged_ms)
             : phase->name == "wire-up"   ? std::ranges::any_of(members, &v1::Member::wired_up_ms)
                                          : std::ranges::any_of(members, &v1::Member::exiting_ms));
        if (some_are_through && phase->slowest != nullptr) {
            say(fmt::format("{} is not through the phase \"{}\", which others are", title_of(*phase->slowest),
                            phase->name));
            add_files_of(phase->slowest);
        }
        say("all its jobs are in contact; if it hangs, `rdv ps` and `rdv stacks` show what the ranks do");
    }

    void look_ahead(const v1::GroupStatus& group, std::size_t needed) {
        found_.outlook = outlook_of(group, needed, inquiries_.listing(), now_ms_);
        if (found_.outlook.is_blocked) {
            found_.kind = "cannot_be_scheduled";
            found_.scheduler_says = printable(found_.outlook.absentees.front().job.reason);
        } else if (found_.kind.empty()) {
            found_.kind = "waiting";
        }
        std::ranges::for_each(found_.outlook.lines, [this](const auto& line) { say(line); });
    }

    static Cause with_scheduler_line(Cause cause) {
        if (!cause.scheduler_says.empty()) {
            cause.lines.push_back("the scheduler says: " + cause.scheduler_says);
        }
        return cause;
    }

    void add_withdrawals() {
        const auto& gone = status_.withdrawals();
        if (gone.last().empty()) {
            return;
        }
        say(printable(fmt::format("{} gave up waiting, when at most {} of {} were there; {}",
                                  counted(gone.count(), "job"), gone.most_present(), gone.jobs(), gone.missing())));
        const auto& last = *gone.last().rbegin();
        const auto& job = last.job();
        auto cause = ending_of({}, job, job.left_ms(), inquiries_.about_job);
        if (cause.lines.empty()) {
            cause = {.kind = "waiting", .lines = {title_of(job) + " " + printable(last.how())}, .job = &job};
        }
        tell(fmt::format("the last had waited for {}: ", time_between(job.arrived_ms(), job.left_ms())),
             with_scheduler_line(cause));
    }

    /// Requeued jobs form a new group of the same name.
    void add_predecessor(const v1::GroupStatus& group) {
        const auto& earlier = status_.predecessor();
        const auto is_back = [&](const v1::Member& job) {
            return std::ranges::count(earlier.submissions(), job.job().submission()) > 0;
        };
        if (earlier.state() == v1::GroupStatus::FAILED && std::ranges::any_of(group.members(), is_back)) {
            // What holds for the group now matters more, unless it merely waits for those jobs to return.
            const auto kind = found_.kind;
            const auto said = std::ssize(found_.lines);
            examine_failed(earlier, fmt::format("its jobs' earlier run failed {}: ", ago(earlier.ended_ms(), now_ms_)));
            if (kind == "waiting") {
                std::rotate(found_.lines.begin() + 1, found_.lines.begin() + said, found_.lines.end());
            } else {
                found_.kind = kind;
            }
        }
    }

    const v1::Status& status_;
    std::int64_t now_ms_;
    const Inquiries& inquiries_;
    Diagnosis found_;
};

} // namespace

std::optional<Diagnosis> diagnose(const std::string& name, const v1::Status& status, const Inquiries& inquiries) {
    Examiner examiner(name, status, inquiries);
    if (const auto* queued = queued_submission(status, name)) {
        return examiner.of_queued(*queued);
    }
    const auto* group = status.groups().empty() ? nullptr : &status.groups(0);
    const auto& gone = status.withdrawals().last();
    const bool is_over = group == nullptr || group->ended_ms() != 0;
    if (is_over && !gone.empty() && (group == nullptr || gone.rbegin()->job().left_ms() > group->ended_ms())) {
        return examiner.of_abandoned();
    }
    return group == nullptr ? std::nullopt : std::optional(examiner.of(*group));
}

} // namespace rdv
