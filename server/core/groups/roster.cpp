#include "server/core/groups/roster.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "server/core/groups/group_status.h"
#include "status/attendance.h"
#include "status/failure.h"
#include "support/text.h"

namespace rdv::core {
namespace {

std::string describe_size(const Terms& terms) {
    auto text = counted(terms.jobs, "job");
    if (terms.min_jobs != 0) {
        text = fmt::format("{} to {} with a last call of {}", terms.min_jobs, text, format_duration(terms.last_call));
    }
    return terms.growable ? text + " that can grow" : text;
}

std::string describe_causes(const v1::Policy& policy) {
    std::set<std::string> names;
    for (const int kind : policy.restart_on()) {
        auto name = v1::Failure::Kind_Name(kind);
        std::ranges::transform(name, name.begin(), [](char c) { return c == '_' ? ' ' : static_cast<char>(c | ' '); });
        names.insert(name);
    }
    return names.empty() ? "the default" : fmt::format("{}", fmt::join(names, ", "));
}

/// Each flag that goes into a policy, with its value in words.
std::vector<std::pair<std::string_view, std::string>> flags_of(const v1::Policy& policy) {
    const auto time = [](std::uint64_t ms) { return ms == 0 ? "none" : format_duration(to_duration(ms)); };
    return {{"--max-restarts", std::to_string(policy.max_restarts())},
            {"--restart-on", describe_causes(policy)},
            {"--restart-pause", policy.has_restart_pause_ms() ? time(policy.restart_pause_ms()) : "the default"},
            {"--until", policy.until().empty() ? "none" : in_quotes(policy.until())},
            {"--stall", time(policy.stall_ms())},
            {"--progress", policy.watches_progress() ? "some" : "none"},
            {"--tolerate", policy.tolerance() == v1::TOLERATE_RANKS      ? "ranks"
                           : policy.tolerance() == v1::TOLERATE_CHILDREN ? "children"
                                                                         : "none"},
            {"--spares", std::to_string(policy.spares())},
            {"--grace", time(policy.grace_ms())},
            {"--need", time(policy.need_ms())},
            {"--warn",
             policy.warn_signal() == 0 ? "none" : signal_name(policy.warn_signal()) + "@" + time(policy.warn_ms())},
            {"--time", time(policy.stretch_ms())},
            {"--grow-every", time(policy.grow_every_ms())},
            {"--death-after", time(policy.death_after_ms())},
            {"--idle-exit", time(policy.idle_exit_ms())}};
}

std::string policy_disagreement(const Terms& terms, const Member& member, const Terms& asked) {
    if (asked.has_policy != terms.has_policy) {
        const auto way = [](const Terms& of) { return of.has_policy ? "rdv's launcher" : "the library"; };
        return fmt::format("this job joins through {}, but {} through {}; start all jobs of a group in the same way",
                           way(asked), describe(member), way(terms));
    }
    if (asked.policy.held() != terms.policy.held()) {
        const auto command = [](const Terms& of) { return of.policy.held() ? "`rdv hold`" : "`rdv run`"; };
        return fmt::format("this job uses {}, but {} uses {}; start all jobs of a group in the same way",
                           command(asked), describe(member), command(terms));
    }
    if (asked.policy.has_script() && !terms.policy.has_script()) {
        return fmt::format("this job has a script, but {} came first and has none; only the first job's script runs, "
                           "so give it to all jobs",
                           describe(member));
    }
    if (asked.policy.staged_paths() != terms.policy.staged_paths()) {
        return fmt::format("this job stages {}, but {} stages {}; give every job the same number of --stage options",
                           counted(asked.policy.staged_paths(), "path"), describe(member), terms.policy.staged_paths());
    }
    const auto theirs = flags_of(terms.policy);
    const auto own = flags_of(asked.policy);
    const auto [one, other] = std::ranges::mismatch(own, theirs);
    return one == own.end() ? ""
                            : fmt::format("the jobs disagree on {}: this one has {}, but {} came first and has {}; "
                                          "give all jobs the same",
                                          one->first, one->second, describe(member), other->second);
}

} // namespace

bool ranks_before(const Member& left, const Member& right) {
    if (left.job.shape() != right.job.shape()) {
        return left.job.shape() < right.job.shape();
    }
    const auto left_index = index_of(left.job);
    const auto right_index = index_of(right.job);
    if (left_index && right_index) {
        return std::pair(*left_index, left.job.node()) < std::pair(*right_index, right.job.node());
    }
    return left_index || right_index ? left_index.has_value()
                                     : naturally_before(left.client.host(), right.client.host());
}

Terms terms_of(const v1::JoinGroup& join) {
    Terms terms{
        .jobs = join.jobs(), .growable = join.growable(), .has_policy = join.has_policy(), .policy = join.policy()};
    if (join.min_jobs() != 0 && join.min_jobs() < join.jobs()) {
        terms.min_jobs = join.min_jobs();
        terms.last_call = to_duration(join.last_call_ms());
    }
    return terms;
}

std::string disagreement(const Terms& terms, const Member& member, const Terms& asked, const v1::Job& job) {
    if (asked.jobs != terms.jobs || asked.min_jobs != terms.min_jobs || asked.last_call != terms.last_call ||
        asked.growable != terms.growable) {
        const bool belong_together = !job.submission().empty() && job.submission() == member.job.submission();
        return fmt::format("the jobs disagree on its size: this one asks for {}, but {} came first and asked for {}; "
                           "give all jobs the same size{}",
                           describe_size(asked), describe(member), describe_size(terms),
                           belong_together ? "" : ", or use another group name");
    }
    if ((job.shape() == 0) != (member.job.shape() == 0)) {
        return fmt::format("{} from `rdv submit --shape`, but {} is not; such a group takes only its own jobs, and "
                           "those of `rdv submit --add`",
                           job.shape() == 0 ? describe(member) + " is" : "this job is",
                           job.shape() == 0 ? "this job" : describe(member));
    }
    if (job.mpi() != member.job.mpi()) {
        const auto mpi = [](const v1::Job& of) { return of.mpi().empty() ? "no MPI" : in_quotes(of.mpi()); };
        return fmt::format("this job uses {}, but {} uses {}; all jobs need the same MPI and the same way in", mpi(job),
                           describe(member), mpi(member.job));
    }
    return terms.has_policy || asked.has_policy ? policy_disagreement(terms, member, asked) : "";
}

std::string clash(const Member& holder, const v1::Job& job) {
    if (const auto index = index_of(job); index && index == index_of(holder.job) && job.node() == holder.job.node()) {
        return fmt::format("index {} is taken by {}; give each job its own with RDV_INDEX", *index, describe(holder));
    }
    if (!job.mpi_job().empty() && job.mpi_job() == holder.job.mpi_job()) {
        return fmt::format("this job has the same MPI job id, {}, as {}; start it again to draw another",
                           in_quotes(job.mpi_job()), describe(holder));
    }
    return "";
}

std::string describe_attendance(const std::vector<const Member*>& present, std::uint32_t jobs) {
    constexpr std::size_t most_hosts = 16;
    std::string hosts;
    for (std::size_t i = 0; i < present.size() && i <= most_hosts; ++i) {
        hosts += (i == 0 ? "" : ", ") + (i < most_hosts ? printable(present[i]->client.host()) : "...");
    }
    v1::GroupStatus gathering;
    gathering.set_jobs(jobs);
    for (const auto* member : present) {
        *gathering.add_members() = status_of(*member);
    }
    return fmt::format(" ({}); {}", hosts, absence_in(gathering).text());
}

void extend_layout(google::protobuf::RepeatedPtrField<v1::LayoutRun>& layout, std::uint32_t ranks) {
    if (layout.empty() || layout.rbegin()->ranks() != ranks) {
        layout.Add()->set_ranks(ranks);
    }
    layout.rbegin()->set_jobs(layout.rbegin()->jobs() + 1);
}

google::protobuf::RepeatedPtrField<std::string> ambiguous_addresses(const std::vector<Member*>& members) {
    constexpr int most = 16;
    std::map<std::string_view, const Member*> first_with;
    std::set<std::string_view> ambiguous;
    for (const auto* member : members) {
        for (const auto& address : member->job.addresses()) {
            const auto& first = *first_with.emplace(address, member).first->second;
            // Containers that share their host's network have names of their own, and all its addresses.
            if (first.client.host() != member->client.host() &&
                !std::ranges::equal(first.job.addresses(), member->job.addresses())) {
                ambiguous.insert(address);
            }
        }
    }
    google::protobuf::RepeatedPtrField<std::string> addresses;
    for (auto next = ambiguous.begin(); next != ambiguous.end() && addresses.size() < most; ++next) {
        addresses.Add(std::string(*next));
    }
    return addresses;
}

} // namespace rdv::core
