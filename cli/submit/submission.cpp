#include "cli/submit/submission.h"

#include <algorithm>
#include <filesystem>
#include <thread>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/submit/shapes.h"
#include "cli/submit/shell.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

/// Keeps a command within what /bin/sh can be given.
constexpr std::size_t most_ids_in_command = 1000;
/// What a job needs to end, beyond its ranks' grace.
constexpr std::chrono::seconds time_to_leave{10};

} // namespace

std::optional<std::string> Submission::extend(Recipe& whole, int shape, std::uint32_t jobs, std::int64_t now_ms,
                                              Variables variables) {
    for (const auto size : array_sizes(submit::of_shape(whole, shape), jobs)) {
        if (auto refusal = submit_array(whole, shape, size, variables)) {
            return refusal;
        }
        whole.set_submitted_jobs(whole.submitted_jobs() + size);
        whole.set_last_submitted_ms(now_ms);
    }
    return std::nullopt;
}

std::optional<std::string> Submission::submit_array(Recipe& whole, int shape, std::uint32_t jobs, Variables variables) {
    const auto recipe = submit::of_shape(whole, shape);
    const auto script = job_script(recipe, jobs);
    const auto file = script_file(recipe);
    if (!file.empty()) {
        replace_file(file, script);
        std::filesystem::permissions(file, std::filesystem::perms::owner_all);
    }
    const auto is_handed_on = [&](std::string_view name) {
        // It would override the size that the script asks for.
        return name != "SBATCH_ARRAY_INX" &&
               (variables == Variables::all || std::ranges::count(recipe.variable_names(), name) > 0);
    };
    for (const auto& command : submit_commands(recipe, jobs)) {
        const auto outcome = run_shell(fmt::format("cd {} || exit\n{}", shell_words({recipe.folder()}), command),
                                       file.empty() ? script : "", is_handed_on);
        const auto ids = submitted_ids(scheduler_of(recipe), outcome.output);
        scheduler_ids.insert(scheduler_ids.end(), ids.begin(), ids.end());
        if (!whole.shapes().empty()) {
            whole.mutable_shapes(shape)->mutable_shape_ids()->Add(ids.begin(), ids.end());
        }
        if (outcome.status != 0) {
            return describe_failure(command, outcome);
        }
        write_all(STDERR_FILENO, outcome.errors + (ids.empty() ? outcome.output : ""));
    }
    return std::nullopt;
}

Submission Submission::of_shape(const Recipe& recipe, int shape) const {
    auto part = *this;
    if (!recipe.shapes().empty()) {
        part.scheduler_ids.assign(recipe.shapes(shape).shape_ids().begin(), recipe.shapes(shape).shape_ids().end());
    }
    return part;
}

std::optional<Queue> Submission::queue() const {
    const auto* known = find_scheduler(scheduler);
    if (known == nullptr || scheduler_ids.empty()) {
        return std::nullopt;
    }
    Queue all;
    for (const auto& [cluster, ids] : by_cluster(scheduler_ids)) {
        const auto some = read_queue(*known, ids, run_shell(command_for(known->list, cluster, ids)));
        if (!some) {
            return std::nullopt;
        }
        for (const auto& job : some->queued) {
            all.queued.push_back(job + cluster);
        }
        for (const auto& job : some->live_ids) {
            all.live_ids.insert(job + cluster);
        }
        all.running += some->running;
        all.in_transit += some->in_transit;
    }
    return all;
}

std::optional<std::size_t> Submission::live_jobs() const {
    const auto listed = queue();
    return listed ? std::optional(listed->size()) : std::nullopt;
}

void Submission::await_running_jobs(std::chrono::milliseconds patience) const {
    const auto began = std::chrono::steady_clock::now();
    for (auto listed = queue(); listed && listed->size() > listed->queued.size(); listed = queue()) {
        const auto waited = std::chrono::steady_clock::now() - began;
        if (waited >= patience + time_to_leave) {
            return;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(200) + waited / 10);
    }
}

void Submission::withdraw_queued(const Queue& listed) const {
    const auto* known = find_scheduler(scheduler);
    for (auto rest = std::span(listed.queued); known != nullptr && !rest.empty();) {
        const auto some = rest.first(std::min(rest.size(), most_ids_in_command));
        // One that this misses leaves as soon as it starts.
        for (const auto& [cluster, ids] : by_cluster(some)) {
            static_cast<void>(run_shell(command_for(known->withdraw, cluster, ids)));
        }
        rest = rest.subspan(some.size());
    }
}

bool Submission::withdraw(std::chrono::milliseconds grace) const {
    const auto* known = find_scheduler(scheduler);
    if (known == nullptr || scheduler_ids.empty()) {
        return false;
    }
    withdraw_queued(queue().value_or(Queue{}));
    await_running_jobs(grace);
    for (const auto& [cluster, ids] : by_cluster(scheduler_ids)) {
        const auto command = command_for(known->withdraw, cluster, ids);
        // Schedulers also complain of jobs that have just ended by themselves.
        if (const auto outcome = run_shell(command);
            outcome.status != 0 && live_jobs() != 0 && run_shell(command).status != 0) {
            throw std::runtime_error("cannot withdraw the queued jobs, which will leave as soon as they start: " +
                                     describe_failure(command, outcome));
        }
    }
    return true;
}

std::string Submission::describe(std::size_t first) const {
    if (scheduler_ids.size() <= first) {
        return "submission " + id;
    }
    return scheduler_ids.size() == first + 1
               ? fmt::format("{} job {}", scheduler, scheduler_ids[first])
               : fmt::format("{} jobs {} to {}", scheduler, scheduler_ids[first], scheduler_ids.back());
}

std::string Submission::nobody_has_come(const std::string& group) const {
    return fmt::format("group {} is submitted as {}, but {}", in_quotes(group), describe(),
                       has_started ? "those of its jobs that started have left" : "none of its jobs has come");
}

bool is_part_of(const std::string& submission, const v1::GroupStatus& group) {
    const auto is_its = [&](const v1::Member& member) { return member.job().submission() == submission; };
    return std::ranges::count(group.submissions(), submission) > 0 || std::ranges::any_of(group.members(), is_its) ||
           std::ranges::any_of(group.late_jobs(), is_its);
}

} // namespace rdv::submit
