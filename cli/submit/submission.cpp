#include "cli/submit/submission.h"

#include <algorithm>

#include <fmt/core.h>

#include "cli/submit/shell.h"
#include "support/text.h"

namespace rdv::submit {

std::optional<std::size_t> Submission::live_jobs() const {
    const auto* known = find_scheduler(scheduler);
    if (known == nullptr || scheduler_ids.empty()) {
        return std::nullopt;
    }
    return count_live_jobs(*known, scheduler_ids, run_shell(fill_in(known->list, {{"ids", scheduler_ids}})));
}

bool Submission::withdraw() const {
    const auto* known = find_scheduler(scheduler);
    if (known == nullptr || scheduler_ids.empty()) {
        return false;
    }
    const auto command = fill_in(known->withdraw, {{"ids", scheduler_ids}});
    // Schedulers also complain of jobs that have just ended by themselves.
    if (const auto outcome = run_shell(command);
        outcome.status != 0 && live_jobs() != 0 && run_shell(command).status != 0) {
        throw std::runtime_error("cannot withdraw the queued jobs, which will leave as soon as they start: " +
                                 describe_failure(command, outcome));
    }
    return true;
}

std::string Submission::describe() const {
    if (scheduler_ids.empty()) {
        return "submission " + id;
    }
    return scheduler_ids.size() == 1
               ? fmt::format("{} job {}", scheduler, scheduler_ids.front())
               : fmt::format("{} jobs {} to {}", scheduler, scheduler_ids.front(), scheduler_ids.back());
}

std::string Submission::nobody_has_come(const std::string& group) const {
    return fmt::format("group {} is submitted as {}, but none of its jobs has come", in_quotes(group), describe());
}

bool Submission::is_part_of(const v1::GroupStatus& group) const {
    return std::ranges::count(group.submissions(), id) > 0 ||
           std::ranges::any_of(group.members(), [&](const auto& member) { return member.job().submission() == id; });
}

} // namespace rdv::submit
