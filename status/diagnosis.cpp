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

class DiagnosisBuilder {
public:
    DiagnosisBuilder(const std::string& name, const v1::Status& status, const SchedulerQueries& queries)
        : status_(status), now_ms_(status.now_ms()), queries_(queries), diagnosis_{.group = name} {}

    Diagnosis of_queued(const v1::Submission& queued) {
        diagnosis_.state = "queued";
        diagnosis_.waiting_host_ms = status_.withdrawals().waited_ms();
        add_line(printable(fmt::format("submitted {} as {}; none of its jobs is at the server",
                                       ago(queued.submitted_ms(), now_ms_), title_of(queued))));
        add_outlook({}, queued.least_jobs());
        if (const auto& gone = status_.withdrawals().last();
            !gone.empty() && gone.rbegin()->job().left_ms() >= queued.submitted_ms()) {
            add_withdrawals();
        } else {
            diagnosis_.waiting_host_ms = 0;
        }
        return std::move(diagnosis_);
    }

    Diagnosis of_abandoned() {
        const auto& gone = status_.withdrawals();
        diagnosis_.state = "abandoned";
        diagnosis_.kind = "gave_up";
        diagnosis_.waiting_host_ms = gone.waited_ms();
        add_line(
            fmt::format("never started: its last job gave up {}", ago(gone.last().rbegin()->job().left_ms(), now_ms_)));
        add_withdrawals();
        add_outlook({}, 0);
        return std::move(diagnosis_);
    }

    Diagnosis of(const v1::GroupStatus& group) {
        diagnosis_.state = name_of(group.state());
        diagnosis_.waiting_host_ms = group.waiting_host_ms();
        diagnosis_.running_host_ms = group.running_host_ms();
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
        for (const auto& step : group.steps()) {
            if (is_under_way(step) || (!group.policy().held() && step.restarts() == group.restarts())) {
                add_watch_lines(group, step);
            }
        }
        std::ranges::copy(check_line(group, now_ms_), std::back_inserter(diagnosis_.lines));
        add_predecessor(group);
        return std::move(diagnosis_);
    }

    Diagnosis of(const v1::GroupStatus& group, const v1::StepStatus& step) {
        diagnosis_.state = name_of(group.state());
        if (step.has_failure()) {
            add_failed_step(group, step);
        } else {
            const auto since_ms = std::max({step.ordered_ms(), step.started_ms(), step.ended_ms()});
            add_line(step.ended_ms() != 0 ? fmt::format("{} finished {}", title_of(group, step), ago(since_ms, now_ms_))
                                          : fmt::format("{} has been {} for {}", title_of(group, step),
                                                        name_of(step.state()), time_between(since_ms, now_ms_)));
            diagnosis_.step = &step;
        }
        add_watch_lines(group, step);
        return std::move(diagnosis_);
    }

private:
    void add_watch_lines(const v1::GroupStatus& group, const v1::StepStatus& step) {
        std::ranges::copy(watch_lines(group, step), std::back_inserter(diagnosis_.lines));
    }

    void add_line(std::string line) { diagnosis_.lines.push_back(std::move(line)); }

    /// Adds the lines of a cause. The first cause that is added also sets the diagnosis's kind and job.
    void add_cause(const std::string& lead, const Cause& cause) {
        if (diagnosis_.kind.empty() || diagnosis_.kind == "waiting") {
            diagnosis_.kind = cause.kind;
        }
        if (diagnosis_.job == nullptr) {
            diagnosis_.job = cause.job;
            diagnosis_.scheduler_says = cause.scheduler_says;
        }
        add_line(lead + cause.lines.front());
        std::for_each(cause.lines.begin() + 1, cause.lines.end(), [this](const auto& line) { add_line(line); });
        add_files_of(cause.job);
    }

    void add_files_of(const v1::Member* job) {
        for (int i = 0; job != nullptr && i < job->job().output_files_size(); ++i) {
            if (const auto& path = job->job().output_files(i);
                std::ranges::count(diagnosis_.files, path, &FileToRead::path) == 0) {
                diagnosis_.files.push_back({path, title_of(*job)});
            }
        }
    }

    void show_evidence(const v1::GroupStatus& group, const v1::StepStatus& step) {
        if (diagnosis_.step != nullptr) {
            return;
        }
        diagnosis_.step = &step;
        if (step.failure().has_rank()) {
            add_files_of(job_of_rank(group, &step, step.failure().rank()));
        }
        for (const auto& error : step.evidence().errors()) {
            add_files_of(job_of_rank(group, &step, error.rank()));
        }
        add_files_of(job_of_rank(group, &step, 0));
        if (const auto open = std::ranges::count(step.parts(), 0, &v1::PartStatus::done_ms); open > 0) {
            add_line(fmt::format("the last lines of {} have not reached the server",
                                 counted(static_cast<std::uint64_t>(open), "job")));
        }
    }

    void add_failed_step(const v1::GroupStatus& group) {
        if (const auto* step = failed_step_of(group)) {
            add_failed_step(group, *step);
        }
    }

    void add_failed_step(const v1::GroupStatus& group, const v1::StepStatus& step) {
        add_cause(fmt::format("{}{}: ", outcome_of(group, step),
                              step.failed_ms() == 0 ? "" : " " + ago(step.failed_ms(), now_ms_)),
                  cause_of(group, step.failure(), &step, queries_.about_job));
        show_evidence(group, step);
    }

    void examine_failed(const v1::GroupStatus& group, const std::string& lead) {
        const auto* step = failed_step_of(group);
        const bool failed_with_step = failed_with(group, step);
        add_cause(lead, cause_of(group, group.cause(), failed_with_step ? step : nullptr, queries_.about_job));
        failed_with_step ? show_evidence(group, *step) : add_failed_step(group);
    }

    void examine_finished(const v1::GroupStatus& group) {
        add_line(summary_of(group, now_ms_).front());
        const auto job = std::ranges::find_if(group.members(), &v1::Member::interrupted_by);
        if (job != group.members().end()) {
            add_cause("but ", with_scheduler_line(ending_of(*job, job->interrupted_ms(), queries_.about_job)));
        }
        const auto kind = diagnosis_.kind;
        add_failed_step(group);
        diagnosis_.kind = kind;
    }

    void examine_gathering(const v1::GroupStatus& group) {
        const auto summary = summary_of(group, now_ms_);
        add_line(fmt::format("{}: {}", summary.at(0), summary.at(1)));
        add_outlook(group, members_needed(group));
        add_withdrawals();
    }

    void examine_running(const v1::GroupStatus& group) {
        add_line(summary_of(group, now_ms_).front());
        const auto troubles = troubles_of_jobs(group);
        std::ranges::for_each(troubles, [this](const auto& line) { add_line(line); });
        const auto silent = std::ranges::find(group.members(), v1::Member::UNREACHABLE, &v1::Member::state);
        if (silent != group.members().end()) {
            diagnosis_.kind = "out_of_contact";
            diagnosis_.job = &*silent;
            diagnosis_.scheduler_says = queries_.about_job(*silent).text;
            if (!diagnosis_.scheduler_says.empty()) {
                add_line(fmt::format("of {} the scheduler says: {}", title_of(*silent), diagnosis_.scheduler_says));
            }
            add_files_of(diagnosis_.job);
        }
        add_failed_step(group);
        if (group.restart_at_ms() != 0) {
            add_line("it pauses, and starts again in " + time_between(now_ms_, group.restart_at_ms()));
        } else if (group.vacancies() > 0) {
            add_line(counted(group.vacancies(), "place") + " to fill");
            add_outlook(group, members_needed(group));
        } else if (troubles.empty() && group.checking_since_ms() == 0) {
            add_progress(group);
        }
    }

    /// For a group in which the server sees nothing wrong.
    void add_progress(const v1::GroupStatus& group) {
        const auto phases = phases_of(group, now_ms_);
        const auto phase = std::ranges::find(phases, Phase::State::under_way, &Phase::state);
        // Name the slowest job only if others have finished the phase. Otherwise no particular job is holding it up.
        const auto& members = group.members();
        const bool some_are_through =
            phase != phases.end() &&
            (phase->name == staging_phase ? std::ranges::any_of(members, &v1::Member::staged_ms)
             : phase->name == "wire-up"   ? std::ranges::any_of(members, &v1::Member::wired_up_ms)
                                          : std::ranges::any_of(members, &v1::Member::exiting_ms));
        if (some_are_through && phase->slowest != nullptr) {
            add_line(fmt::format("{} is not through the phase \"{}\", which others are", title_of(*phase->slowest),
                                 phase->name));
            add_files_of(phase->slowest);
        }
        add_line("all its jobs are in contact; if it hangs, `rdv ps` and `rdv stacks` show what the ranks do");
    }

    void add_outlook(const v1::GroupStatus& group, std::size_t needed) {
        const auto* open = open_submission(status_, diagnosis_.group);
        diagnosis_.outlook =
            outlook_of(group, needed, queries_.listing(), now_ms_, open != nullptr ? open->ledger() : v1::Ledger{});
        if (diagnosis_.outlook.is_blocked) {
            diagnosis_.kind = "cannot_be_scheduled";
            diagnosis_.scheduler_says = printable(diagnosis_.outlook.absentees.front().job.reason);
        } else if (diagnosis_.kind.empty()) {
            diagnosis_.kind = "waiting";
        }
        std::ranges::for_each(diagnosis_.outlook.lines, [this](const auto& line) { add_line(line); });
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
        add_line(
            printable(fmt::format("{} gave up waiting, when at most {} of {} were there; {}",
                                  counted(gone.count(), "job"), gone.most_present(), gone.jobs(), gone.missing())));
        const auto& last = *gone.last().rbegin();
        const auto& job = last.job();
        auto cause = ending_of(job, job.left_ms(), queries_.about_job);
        if (cause.lines.empty()) {
            cause = {.kind = "waiting", .lines = {title_of(job) + " " + printable(last.how())}, .job = &job};
        }
        add_cause(fmt::format("the last had waited for {}: ", time_between(job.arrived_ms(), job.left_ms())),
                  with_scheduler_line(cause));
    }

    /// Requeued jobs form a new group of the same name, so this adds why their earlier group failed.
    void add_predecessor(const v1::GroupStatus& group) {
        const auto& earlier = status_.predecessor();
        const auto is_back = [&](const v1::Member& job) {
            return std::ranges::count(earlier.submissions(), job.job().submission()) > 0;
        };
        if (earlier.state() == v1::GroupStatus::FAILED && std::ranges::any_of(group.members(), is_back)) {
            // The present group's state comes first, unless it merely waits for the requeued jobs. Then the earlier
            // failure does.
            const auto kind = diagnosis_.kind;
            const auto lines_before = std::ssize(diagnosis_.lines);
            examine_failed(earlier, fmt::format("its jobs' earlier run failed {}: ", ago(earlier.ended_ms(), now_ms_)));
            if (kind == "waiting") {
                std::rotate(diagnosis_.lines.begin() + 1, diagnosis_.lines.begin() + lines_before,
                            diagnosis_.lines.end());
            } else {
                diagnosis_.kind = kind;
            }
        }
    }

    const v1::Status& status_;
    std::int64_t now_ms_;
    const SchedulerQueries& queries_;
    Diagnosis diagnosis_;
};

} // namespace

std::optional<Diagnosis> diagnose_step(const v1::Status& status, std::uint64_t number,
                                       const SchedulerQueries& queries) {
    for (const auto& group : status.groups()) {
        if (const auto step = std::ranges::find(group.steps(), number, &v1::StepStatus::number);
            step != group.steps().end()) {
            return DiagnosisBuilder(group.name(), status, queries).of(group, *step);
        }
    }
    return std::nullopt;
}

std::optional<Diagnosis> diagnose(const std::string& name, const v1::Status& status, const SchedulerQueries& queries) {
    DiagnosisBuilder builder(name, status, queries);
    if (const auto* queued = queued_submission(status, name)) {
        return builder.of_queued(*queued);
    }
    const auto* group = status.groups().empty() ? nullptr : &status.groups(0);
    const auto& gone = status.withdrawals().last();
    const bool is_over = group == nullptr || group->ended_ms() != 0;
    if (is_over && !gone.empty() && (group == nullptr || gone.rbegin()->job().left_ms() > group->ended_ms())) {
        return builder.of_abandoned();
    }
    return group == nullptr ? std::nullopt : std::optional(builder.of(*group));
}

} // namespace rdv
