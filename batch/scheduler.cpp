#include "batch/scheduler.h"

#include <algorithm>
#include <array>

#include <pwd.h>
#include <unistd.h>

#include "support/duration.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::batch {

const Scheduler *flux(), *slurm(), *lsf(), *grid_engine(), *pbs(), *torque(), *htcondor();
const Scheduler *aws_batch(), *azure_batch(), *kubernetes();

std::span<const Scheduler* const> submit_schedulers() {
    // Flux runs inside the jobs of others, and HTCondor often stands in front of one of them.
    static const std::array all{flux(), slurm(), lsf(), grid_engine(), pbs(), torque(), htcondor()};
    return all;
}

std::span<const Scheduler* const> all_schedulers() {
    // Those whose jobs run inside the jobs of others come first.
    static const std::array all{flux(), htcondor(),    slurm(),     lsf(),         torque(),
                                pbs(),  grid_engine(), aws_batch(), azure_batch(), kubernetes()};
    return all;
}

std::string submit_scheduler_names() {
    std::string names;
    for (const auto* scheduler : submit_schedulers()) {
        names.append(names.empty() ? "" : ", ").append(scheduler->name());
    }
    return names;
}

const Scheduler& scheduler_named(std::string_view name) {
    static const struct Unknown : Scheduler {
        [[nodiscard]] std::string_view name() const override { return ""; }
    } unknown;
    const auto all = all_schedulers();
    const auto found = std::ranges::find(all, name, &Scheduler::name);
    return found != all.end() ? **found : unknown;
}

const Scheduler& own_scheduler(const Environment& variable) {
    return scheduler_named(scheduler_name(variable));
}

JobEnd Scheduler::read_notice(const std::string& notice) const {
    return {printable(notice), notice.ends_with(limit_notice) ? JobEnd::Cause::time_limit : JobEnd::Cause::unknown};
}

Words Scheduler::ids_of_siblings(const JobIdentity& job, const RunCommand& /*run*/) const {
    const auto id = parse_integer(job.submission) ? id_of(job.submission, {}) : "";
    return id.empty() ? Words{} : Words{id};
}

JobEnd Scheduler::end_of(const std::string& own_name, std::uint32_t restarts, const Words& ids,
                         const RunCommand& run) const {
    const auto end_in = [&](const Listing& runs) {
        const auto found = std::ranges::find_if(
            runs, [&](const ListedJob& job) { return job.own_name == own_name && job.restarts >= restarts; });
        return found == runs.end()          ? JobEnd{}
               : found->restarts > restarts ? JobEnd{"REQUEUED", JobEnd::Cause::requeued}
               : found->end.text.empty()    ? JobEnd{printable(found->state_name)}
                                            : found->end;
    };
    const auto id = id_of(own_name, ids);
    if (id.empty()) {
        return {};
    }
    const auto end = end_in(history({id}, run));
    return end.text.empty() ? end_in(list({id}, run).value_or(Listing{})) : end;
}

void explain_reason(ListedJob& job, std::span<const PendingReason> reasons) {
    const auto known =
        std::ranges::find_if(reasons, [&](const PendingReason& reason) { return contains(job.reason, reason.mark); });
    if (job.is_pending() && known != reasons.end()) {
        job.meaning = known->meaning;
        job.obstacle = known->obstacle;
    }
    if (job.obstacle >= Obstacle::hold) {
        job.state = JobState::blocked;
    }
}

JobEnd::Cause cause_by_status(std::int64_t status) {
    const auto signal = status - status_after_signal;
    return status == 0 || signal == SIGINT || signal == SIGTERM ? JobEnd::Cause::unknown : JobEnd::Cause::failure;
}

void add_cap(std::vector<Cap>& caps, Cap::Of of, std::string_view most, std::string source) {
    if (const auto number = parse_integer(most).value_or(0); number > 0) {
        caps.push_back({of, static_cast<std::uint64_t>(number), std::move(source)});
    }
}

void add_time_cap(std::vector<Cap>& caps, TimeLimit longest, std::string source) {
    add_cap(caps, Cap::Of::seconds_per_job, longest ? std::to_string(in_seconds(*longest)) : "", std::move(source));
}

Excess excess_by_marks(std::string_view words, const OptionNames& of_nodes, const OptionNames& of_time) {
    const auto is_said = [words](std::string_view mark) { return contains(words, mark); };
    return std::ranges::any_of(of_nodes, is_said)  ? Excess::nodes
           : std::ranges::any_of(of_time, is_said) ? Excess::time
                                                   : Excess::none;
}

std::int64_t in_seconds(std::chrono::milliseconds limit) {
    return std::chrono::ceil<std::chrono::seconds>(limit).count();
}

std::int64_t in_minutes(std::chrono::milliseconds limit) {
    return std::chrono::ceil<std::chrono::minutes>(limit).count();
}

std::string user_name() {
    const auto* user = ::getpwuid(::getuid());
    return user != nullptr ? user->pw_name : environment("USER").value_or("");
}

TimeLimit remainder_since_writing(TimeLimit limit, const std::string& file) {
    std::error_code error;
    const auto began = std::filesystem::last_write_time(file, error);
    if (!limit || error) {
        return std::nullopt;
    }
    const auto used = std::chrono::ceil<std::chrono::milliseconds>(decltype(began)::clock::now() - began);
    return *limit - std::max(used, {});
}

TimeLimit remainder_of(std::string_view limit, std::string_view used) {
    const auto whole = parse_duration(limit);
    return whole ? TimeLimit(*whole - parse_duration(used).value_or(std::chrono::milliseconds{})) : std::nullopt;
}

std::uint32_t count_in(const std::optional<std::string>& text, std::uint32_t otherwise) {
    const auto number = parse_integer(text.value_or("")).value_or(-1);
    return number >= 0 && number < INT32_MAX ? static_cast<std::uint32_t>(number) : otherwise;
}

Allocation among_hosts(const Words& hosts, std::string_view own_host, bool is_task) {
    const auto without_domain = [](std::string_view host) { return host.substr(0, host.find('.')); };
    std::vector<std::string_view> different;
    for (const auto& host : hosts) {
        if (std::ranges::count(different, without_domain(host)) == 0) {
            different.push_back(without_domain(host));
        }
    }
    const auto nodes = std::max<std::uint32_t>(static_cast<std::uint32_t>(different.size()), 1);
    const auto position =
        static_cast<std::uint32_t>(std::ranges::find(different, without_domain(own_host)) - different.begin());
    if (position == different.size() || (position == 0 && !is_task)) {
        return {.nodes = nodes};
    }
    return {.nodes = nodes, .nodes_in_use = nodes, .task = position, .tasks = nodes};
}

Environment attributes_in(const std::optional<std::string>& path) {
    constexpr std::size_t largest_file = 1 << 20;
    std::string text;
    try {
        text = path ? read_file(*path, largest_file).value_or("") : "";
    } catch (const std::system_error&) {
        text.clear();
    }
    return [text](const char* name) -> std::optional<std::string> {
        for (const auto line : split(text, '\n')) {
            if (const auto sides = split(line, '='); sides.size() == 2 && trim(sides[0]) == name) {
                return std::string(trim(sides[1]));
            }
        }
        return std::nullopt;
    };
}

} // namespace rdv::batch
