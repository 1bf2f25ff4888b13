// Slurm: the caps that a request is under. They stand in the QOS of its partition, in its own QOS and in the user's
// association with an account. For each cap the first of those that sets it decides, even if another is lower.
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "batch/schedulers/slurm.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

using Record = std::map<std::string, std::string>;

struct Limit {
    /// sacctmgr's name for it.
    const char* field;
    Cap::Of of;
    /// The association's limit that it takes the place of.
    const char* overrides = nullptr;
    /// Its name among the TRES, which is Slurm's word for what can be counted.
    const char* resource = nullptr;
};

constexpr std::array qos_limits{
    Limit{"MaxJobsPU", Cap::Of::running_jobs, "MaxJobs"},
    Limit{"MaxJobsPA", Cap::Of::running_jobs, "MaxJobs"},
    Limit{"GrpJobs", Cap::Of::running_jobs, "GrpJobs"},
    Limit{"MaxSubmitPU", Cap::Of::queued_jobs, "MaxSubmit"},
    Limit{"MaxSubmitPA", Cap::Of::queued_jobs, "MaxSubmit"},
    Limit{"GrpSubmit", Cap::Of::queued_jobs, "GrpSubmit"},
    Limit{"MaxTRESPU", Cap::Of::cpus, "", "cpu="},
    Limit{"MaxTRESPA", Cap::Of::cpus, "", "cpu="},
    Limit{"GrpTRES", Cap::Of::cpus, "GrpTRES", "cpu="},
    Limit{"MaxTRESPU", Cap::Of::nodes, "", "node="},
    Limit{"MaxTRESPA", Cap::Of::nodes, "", "node="},
    Limit{"GrpTRES", Cap::Of::nodes, "GrpTRES", "node="},
    Limit{"MaxTRES", Cap::Of::cpus_per_job, "MaxTRES", "cpu="},
    Limit{"MaxTRES", Cap::Of::nodes_per_job, "MaxTRES", "node="},
    Limit{"MaxWall", Cap::Of::seconds_per_job, "MaxWall"},
};

/// Only the user's own association counts for those that begin with Max. The others hold for every account above it as
/// well.
constexpr std::array association_limits{
    Limit{"MaxJobs", Cap::Of::running_jobs},
    Limit{"MaxSubmit", Cap::Of::queued_jobs},
    Limit{"GrpJobs", Cap::Of::running_jobs},
    Limit{"GrpSubmit", Cap::Of::queued_jobs},
    Limit{"GrpTRES", Cap::Of::cpus, nullptr, "cpu="},
    Limit{"GrpTRES", Cap::Of::nodes, nullptr, "node="},
    Limit{"MaxTRES", Cap::Of::cpus_per_job, nullptr, "cpu="},
    Limit{"MaxTRES", Cap::Of::nodes_per_job, nullptr, "node="},
    Limit{"MaxWall", Cap::Of::seconds_per_job},
};

std::optional<std::int64_t> value_in(const Record& record, const Limit& limit) {
    const auto& text = record.at(limit.field);
    if (const auto time = limit.of == Cap::Of::seconds_per_job ? parse_duration(text) : std::nullopt) {
        return in_seconds(*time);
    }
    return parse_integer(limit.resource != nullptr ? word_after(text, limit.resource) : text);
}

std::vector<Record> show(const Words& what, Words fields, std::span<const Limit> limits, const RunCommand& run) {
    for (const auto& limit : limits) {
        if (std::ranges::count(fields, limit.field) == 0) {
            fields.emplace_back(limit.field);
        }
    }
    const auto answer = run({followed_by(followed_by({"sacctmgr", "--noheader", "--parsable2", "show"}, what),
                                         {fmt::format("format={}", fmt::join(fields, ","))})});
    std::vector<Record> records;
    for (const auto line : split(answer.output, '\n')) {
        if (const auto values = split(line, '|'); !line.empty() && values.size() == fields.size()) {
            auto& record = records.emplace_back();
            for (std::size_t at = 0; at < fields.size(); ++at) {
                record[fields[at]] = values[at];
            }
        }
    }
    return records;
}

/// The user's association, and then those of its account and of the accounts above that, as far as they are shown.
std::vector<Record> associations_of(const std::string& cluster, std::string account, const std::string& partition,
                                    const RunCommand& run) {
    constexpr std::size_t most_levels = 8;
    std::vector<Record> chain;
    while (!account.empty() && chain.size() < most_levels && (account != "root" || chain.empty())) {
        const auto records =
            show({"association", "cluster=" + cluster, "account=" + account},
                 {"Account", "User", "Partition", "ParentName", "QOS", "DefaultQOS"}, association_limits, run);
        const auto add = [&](const std::string& user, const std::string& in_partition) {
            const auto found = std::ranges::find_if(records, [&](const Record& record) {
                return record.at("User") == user && record.at("Partition") == in_partition;
            });
            if (found != records.end()) {
                chain.push_back(*found);
            }
            return found != records.end();
        };
        if (chain.empty() && !add(user_name(), partition) && !add(user_name(), "")) {
            break;
        }
        account = add("", "") ? chain.back().at("ParentName") : "";
    }
    return chain;
}

std::vector<Cap> caps_in(const std::vector<Record>& qos, const std::vector<Record>& associations) {
    std::vector<Cap> caps;
    std::set<std::pair<std::string_view, Cap::Of>> overridden;
    const auto add = [&](const Record& record, const Limit& limit, const std::string& owner) {
        const auto value = value_in(record, limit);
        if (value >= 0) {
            caps.push_back({limit.of, static_cast<std::uint64_t>(value.value_or(0)), limit.field + (" of " + owner)});
        }
        return value >= 0;
    };
    for (const auto& limit : qos_limits) {
        if (std::ranges::any_of(qos, [&](const Record& one) { return add(one, limit, "the QOS " + one.at("Name")); })) {
            overridden.emplace(limit.overrides, limit.of);
        }
    }
    for (const auto& association : associations) {
        const bool is_own = !association.at("User").empty();
        for (const auto& limit : association_limits) {
            if ((is_own || !std::string_view(limit.field).starts_with("Max")) &&
                !overridden.contains({limit.field, limit.of})) {
                add(association, limit,
                    (is_own ? "your share of the account " : "the account ") + association.at("Account"));
            }
        }
    }
    return caps;
}

} // namespace

std::optional<std::vector<Cap>> Slurm::caps(const JobRequest& request, const Environment& submitter,
                                            const RunCommand& run) const {
    const auto chosen = [&](std::string_view letter, std::string_view word, const char* variable) {
        return named_by(letter, word, request.options).value_or(submitter(variable).value_or(""));
    };
    auto partition = chosen("-p", "--partition", "SBATCH_PARTITION");
    if (!chosen("-M", "--clusters", "SLURM_CLUSTERS").empty() || contains(partition, ",")) {
        return std::nullopt;
    }
    const auto settings = in_one_line(run({{"scontrol", "show", "config"}}).output);
    const auto enforced =
        std::string_view(settings).substr(std::min(settings.find("StorageEnforce ="), settings.size()));
    if (!contains(enforced.substr(0, enforced.find(" Accounting")), "limits")) {
        return settings.empty() ? std::nullopt : std::optional(std::vector<Cap>{});
    }

    const auto partitions = run({{"scontrol", "--oneliner", "show", "partition"}}).output;
    std::string partitions_qos;
    std::set<std::string_view> all_partitions_qos;
    const bool has_named_partition = !partition.empty();
    for (const auto line : split(trim(partitions), '\n')) {
        all_partitions_qos.insert(word_after(line, " QoS="));
        if (has_named_partition ? word_after(line, "PartitionName=") == partition : contains(line, " Default=YES")) {
            partition = word_after(line, "PartitionName=");
            partitions_qos = word_after(line, " QoS=");
        }
    }
    auto account = chosen("-A", "--account", "SBATCH_ACCOUNT");
    const std::string cluster(word_after(settings, "ClusterName ="));
    for (const auto& user :
         account.empty() ? show({"user", user_name()}, {"DefaultAccount"}, {}, run) : std::vector<Record>{}) {
        account = user.at("DefaultAccount");
    }
    const auto associations = associations_of(cluster, account, partition, run);
    if (associations.empty()) {
        return std::nullopt;
    }
    const auto& own = associations.front();
    const bool has_choice = contains(own.at("QOS"), ",");
    auto jobs_qos = chosen("-q", "--qos", "SBATCH_QOS");
    // A site's plugin may move a job to another partition or QOS, and a wrong refusal is worse than a late one.
    if (const auto plugins = word_after(settings, "JobSubmitPlugins =");
        !plugins.empty() && plugins != "(null)" &&
        ((jobs_qos.empty() && has_choice) || (!has_named_partition && all_partitions_qos.size() > 1))) {
        return std::nullopt;
    }
    if (jobs_qos.empty()) {
        jobs_qos = !own.at("DefaultQOS").empty() ? own.at("DefaultQOS") : has_choice ? "normal" : own.at("QOS");
    }
    auto qos = show({"qos"}, {"Name", "Flags"}, qos_limits, run);
    if (std::ranges::none_of(qos, [&](const Record& one) { return one.at("Name") == jobs_qos; })) {
        return std::nullopt;
    }
    std::erase_if(qos,
                  [&](const Record& one) { return one.at("Name") != jobs_qos && one.at("Name") != partitions_qos; });
    std::ranges::sort(qos, {}, [&](const Record& one) {
        return one.at("Name") != jobs_qos ? 1 : contains(one.at("Flags"), "OverPartQOS") ? 0 : 2;
    });
    return caps_in(qos, associations);
}

/// The backfill scheduler reserves hosts, and the built-in one lets no job pass another. So no large job starves.
QueueRules Slurm::queue_rules(const JobRequest& request, const Environment& submitter, const RunCommand& run) const {
    QueueRules rules{.reserves = true};
    const auto name =
        named_by("-p", "--partition", request.options).value_or(submitter("SBATCH_PARTITION").value_or(""));
    if (named_by("-M", "--clusters", request.options) || submitter("SLURM_CLUSTERS")) {
        return rules;
    }
    const auto partitions = run({{"scontrol", "--oneliner", "show", "partition"}}).output;
    for (const auto line : split(partitions, '\n')) {
        if (name.empty() ? contains(line, " Default=YES") : word_after(line, "PartitionName=") == name) {
            const auto owner = fmt::format(" of the partition {}", word_after(line, "PartitionName="));
            add_cap(rules.caps, Cap::Of::nodes, word_after(line, " TotalNodes="), "the size" + owner);
            const auto sizes = run({{"sinfo", "--noheader", "--exact", "--format=%c",
                                     fmt::format("--partition={}", word_after(line, "PartitionName="))},
                                    {"SINFO_*"}});
            for (const auto size : split(sizes.output, '\n')) {
                rules.most_cpus_per_node = std::max(rules.most_cpus_per_node,
                                                    static_cast<std::uint64_t>(parse_integer(trim(size)).value_or(0)));
            }
            // A QOS that the user has chosen may lift the partition's limits for one job.
            if (named_by("-q", "--qos", request.options) || submitter("SBATCH_QOS")) {
                break;
            }
            add_cap(rules.caps, Cap::Of::nodes_per_job, word_after(line, " MaxNodes="), "MaxNodes" + owner);
            add_time_cap(rules.caps, parse_duration(word_after(line, " MaxTime=")), "MaxTime" + owner);
        }
    }
    return rules;
}

Excess Slurm::excess_in(std::string_view words) const {
    return excess_by_marks(words, {"PartitionNodeLimit", "MaxNodePerJob", "MaxCpuPerJob", "Node count specification"},
                           {"PartitionTimeLimit", "MaxWallDurationPerJob", "time limit is invalid"});
}

} // namespace rdv::batch
