// How to submit to each scheduler, ask it, and withdraw from it. Runs nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rdv::submit {

using Words = std::vector<std::string>;

/// Commands are for /bin/sh. They and the directives may hold the placeholders of script.h.
struct Scheduler {
    std::string_view name;
    /// A command that succeeds where this is the scheduler to use.
    std::string_view detect;

    /// Lines for the top of the script, where the user's options on the command line override them.
    std::string_view directives;
    /// One more for several jobs, and one for a single job: not every scheduler has arrays of one.
    std::string_view array_directive;
    std::string_view single_directive;
    /// Options for --cpus-per-rank, --nodes-per-job and --exclusive. They become directives where there are any.
    std::string_view cpus_option;
    std::string_view nodes_option;
    std::string_view exclusive_option;
    /// Starts the command that follows it on each of a job's nodes. Empty if rdv knows no way.
    std::string_view on_each_node;
    /// Prints limits on the size of an array, one on a line. Without any, `usual_largest_array` holds.
    std::string_view ask_largest_array;
    std::uint32_t usual_largest_array = 0;
    /// Gets the script on its stdin, unless it holds {script}.
    std::string_view submit;
    /// Finds an id, as its first group, in a line that `submit` printed.
    std::string_view id_pattern;
    /// The option with which a job gets more than one CPU, where only the user can know its value.
    std::string_view ranks_option;

    std::string_view list;
    /// Finds the lines of `list` that each stand for a job that is queued or runs. A group in it must be one of the
    /// ids.
    std::string_view live_pattern;
    /// Finds those of them that have not started. Its group is the job's id. An element's index is a second group.
    std::string_view queued_pattern;
    /// Makes an element's id from those two groups.
    std::string_view element_format;
    /// Finds those that are being started or ended, which may end in a requeue.
    std::string_view transit_pattern;
    /// Finds the complaint of `list` about jobs that ended long ago.
    std::string_view forgotten_pattern;
    std::string_view withdraw;
};

/// In the order in which they are tried when the user names none.
[[nodiscard]] std::span<const Scheduler> schedulers();
/// Null if there is none.
[[nodiscard]] const Scheduler* find_scheduler(std::string_view name);
/// "flux, slurm, ...".
[[nodiscard]] std::string scheduler_names();

/// What a command did.
struct Outcome {
    int status = 0;
    std::string output;
    std::string errors;
};

/// From what `ask_largest_array` has printed. 0: no limit.
[[nodiscard]] std::uint32_t largest_array(const Scheduler& scheduler, std::string_view output);

/// Slurm's id for a job on another cluster is "ID;CLUSTER". This has the plain ids by their ";CLUSTER", or by "".
[[nodiscard]] std::map<std::string, Words> by_cluster(std::span<const std::string> ids);
/// `command` is a scheduler's `list` or `withdraw`, and the rest an entry of `by_cluster`.
[[nodiscard]] std::string command_for(std::string_view command, const std::string& cluster, const Words& ids);

[[nodiscard]] std::vector<std::string> submitted_ids(const Scheduler& scheduler, std::string_view output);

/// A submission's jobs that the scheduler still has.
struct Queue {
    /// The ids of those that have not started.
    Words queued;
    std::size_t running = 0;
    std::size_t in_transit = 0;
    /// Those of the submitted ids that these jobs belong to. Empty if the scheduler's list does not tell.
    std::set<std::string> live_ids;

    [[nodiscard]] std::size_t size() const { return queued.size() + running + in_transit; }
};

/// Nothing if the scheduler gave no answer.
[[nodiscard]] std::optional<Queue> read_queue(const Scheduler& scheduler, const Words& ids, const Outcome& listing);

} // namespace rdv::submit
