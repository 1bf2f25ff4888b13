#include "cli/submit/schedulers.h"

#include <algorithm>
#include <array>
#include <regex>

#include "cli/submit/script.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

constexpr std::array table{
    // First, because its instances run inside other schedulers' jobs.
    Scheduler{
        .name = "flux",
        .detect = "command -v flux && flux getattr size",
        .nodes_option = "--nodes={nodes} --setopt=exit-timeout=none",
        .exclusive_option = "--nodes={nodes} --exclusive",
        // Flux runs the script itself on each.
        .on_each_node = "env",
        .submit = "flux submit --cc=1-{jobs} --job-name={name} --ntasks={nodes} --cores-per-task={cpus} "
                  "--output={name}.'{{id}}'.out {options} /bin/sh {script}",
        .id_pattern = R"(^(\S+)$)",
        .list = "flux jobs --no-header --format='{state} {id}' {ids}",
        .live_pattern = "^(?:NEW|DEPEND|PRIORITY|SCHED|RUN|CLEANUP)",
        .queued_pattern = R"(^(?:NEW|DEPEND|PRIORITY|SCHED) (\S+)$)",
        .transit_pattern = "^CLEANUP",
        .forgotten_pattern = "unknown",
        .withdraw = "flux cancel {ids}",
    },
    Scheduler{
        .name = "slurm",
        .detect = "command -v sbatch",
        .directives = "#SBATCH --job-name={name} --nodes={nodes} --ntasks={all_ranks} --open-mode=append",
        .array_directive = "#SBATCH --array=1-{jobs} --output={name}.%A.%a.out",
        .single_directive = "#SBATCH --output={name}.%j.out",
        .cpus_option = "--cpus-per-task={cpus_per_rank}",
        .nodes_option = "--ntasks-per-node={ranks}",
        .exclusive_option = "--exclusive",
        // The one task on a node needs all that the job has there for its ranks, and must outlive the others.
        .on_each_node =
            "env -u SLURM_CPUS_PER_TASK -u SRUN_CPUS_PER_TASK -u SLURM_TRES_PER_TASK -u SLURM_GPUS_PER_TASK "
            "srun --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 --whole --cpu-bind=none "
            "${SLURM_GPUS_PER_TASK:+--gpus-per-node=$SLURM_GPUS_ON_NODE} "
            "--mpi=none --export=ALL --kill-on-bad-exit=0 --wait=0",
        // Indices must be below MaxArraySize, and rdv's count from 1.
        .ask_largest_array = "scontrol show config | awk '/^MaxArraySize/ { print ($3 > 1 ? $3 - 1 : 1) } "
                             "sub(/.*max_array_tasks=/, \"\") { print $0 + 0 }'",
        .usual_largest_array = 1000,
        .submit = "sbatch --parsable {options}",
        .id_pattern = R"(^(\d+(?:;\S+)?)$)",
        // SQUEUE_STATES and the like would hide jobs.
        .list = "unset $(env | grep -o '^SQUEUE_[A-Z_]*'); squeue --noheader --all --array --format='%F %i %T' "
                "--jobs=$(echo {ids} | tr ' ' ,)",
        .live_pattern = R"(^(\d+) \S+ \w+$)",
        .queued_pattern = R"((\S+) PENDING$)",
        .transit_pattern = " (?!RUNNING|SUSPENDED|STOPPED)[A-Z_]+$",
        .forgotten_pattern = "Invalid job id",
        .withdraw = "unset $(env | grep -o '^SCANCEL_[A-Z_]*'); scancel {ids}",
    },
    Scheduler{
        .name = "lsf",
        .detect = "command -v bsub",
        .directives = "#BSUB -n {all_cpus}\n#BSUB -R \"span[ptile={cpus}]\"\n#BSUB -o {name}.%J.%I.out",
        .array_directive = "#BSUB -J \"{name}[1-{jobs}]\"",
        .single_directive = "#BSUB -J {name}",
        .exclusive_option = "-x",
        .on_each_node = R"sh(blaunch -no-shell -z "$(printf '%s %.0s' $LSB_MCPU_HOSTS)")sh",
        .ask_largest_array = "bparams -a | awk '$1 == \"MAX_JOB_ARRAY_SIZE\" { print $3 }'",
        .usual_largest_array = 1000,
        .submit = "bsub {options}",
        .id_pattern = R"(^Job <(\d+)>)",
        .list = "bjobs -noheader -o 'stat jobid jobindex' {ids}",
        .live_pattern = "^(?!DONE|EXIT)[A-Z]{3}",
        .queued_pattern = R"(^(?:PEND|PSUSP)\s+(\d+)\s+(?:0|(\d+))$)",
        .element_format = "$1[$2]",
        .forgotten_pattern = "is not found",
        .withdraw = "bkill {ids}",
    },
    Scheduler{
        .name = "sge",
        .detect = "command -v qconf",
        .directives = "#$ -N {name} -S /bin/sh -V -cwd -j y",
        .array_directive = "#$ -t 1-{jobs} -o {name}.$JOB_ID.$TASK_ID.out",
        .single_directive = "#$ -o {name}.$JOB_ID.out",
        .exclusive_option = "-l exclusive=true",
        .ask_largest_array = "qconf -sconf | awk '$1 == \"max_aj_tasks\" { print $2 }'",
        .submit = "qsub -terse {options}",
        .id_pattern = R"(^(\d+)(?:\.\S+)?$)",
        .ranks_option = "-pe",
        .list = "qstat -g d -s prs -u \"$(id -un)\"",
        .live_pattern = R"(^(\d+)\s)",
        // The id, three columns, the state, two for the time, the slots and the index.
        .queued_pattern = R"(^(\d+)(?:\s+\S+){3}\s+\w*q\w*\s+\S+\s+\S+\s+\d+(?:\s+(\d+))?$)",
        .element_format = "$1.$2",
        .transit_pattern = R"(^\d+(?:\s+\S+){3}\s+d)",
        .withdraw = "qdel {ids}",
    },
    Scheduler{
        .name = "pbs",
        .detect = "command -v pbs_rstat",
        .directives = "#PBS -N {name}\n#PBS -S /bin/sh\n#PBS -V\n#PBS -j oe\n#PBS -l "
                      "select={nodes}:ncpus={cpus}:ompthreads={threads}",
        .array_directive = "#PBS -J 1-{jobs}\n#PBS -r y",
        .nodes_option = "-l place=scatter",
        .exclusive_option = "-l place=scatter:excl",
        .on_each_node = "pbsdsh --",
        .ask_largest_array = "qstat -Bf | awk '$1 == \"max_array_size\" { print $3 }'",
        .usual_largest_array = 10000,
        .submit = "qsub {options}",
        .id_pattern = R"(^(\d+(?:\[\])?(?:\.\S+)?)$)",
        .list = "qstat -t {ids}",
        .live_pattern = R"(^\d+(?![\d]|\[\]).*\s[EHMQRSTUW]\s+\S+$)",
        .queued_pattern = R"(^([\d\[\]]+).*\s[HQW]\s+\S+$)",
        .transit_pattern = R"(\s[EMT]\s+\S+$)",
        .forgotten_pattern = "Job has finished|Unknown Job Id",
        .withdraw = "qdel {ids}",
    },
    Scheduler{
        .name = "torque",
        .detect = "command -v pbsnodes",
        .directives = "#PBS -N {name}\n#PBS -S /bin/sh\n#PBS -V\n#PBS -j oe\n#PBS -l nodes={nodes}:ppn={cpus}",
        .array_directive = "#PBS -t 1-{jobs}",
        .exclusive_option = "-n",
        .on_each_node = "pbsdsh -u",
        .ask_largest_array = "qstat -Bf | awk '$1 == \"max_job_array_size\" { print $3 }'",
        .submit = "qsub {options}",
        .id_pattern = R"(^(\d+(?:\[\])?(?:\.\S+)?)$)",
        .list = "qstat -t {ids}",
        .live_pattern = R"(^\d+(?![\d]|\[\]).*\s[EHQRSTW]\s+\S+$)",
        .queued_pattern = R"(^([\d\[\]]+).*\s[HQW]\s+\S+$)",
        .transit_pattern = R"(\s[ET]\s+\S+$)",
        .forgotten_pattern = "Unknown Job Id",
        .withdraw = "qdel {ids}",
    },
    // Last, because it often stands in front of one of the others.
    Scheduler{
        .name = "htcondor",
        .detect = "command -v condor_submit",
        .ask_largest_array = "condor_config_val MAX_JOBS_PER_SUBMISSION",
        // No path is given, since HTCondor would expand a "$(" in it, or split it at a space.
        .submit = "condor_submit -terse batch_name={name} executable=/bin/sh arguments=\"$(basename {script})\" "
                  "transfer_executable=false should_transfer_files=NO getenv=true request_cpus={cpus} "
                  "output={name}.'$(Cluster).$(Process).out' error='$(output)' "
                  "rdv_index='$(Process)+1' MY.RdvIndex='$INT(rdv_index)' {options} -file /dev/null -queue {jobs}",
        .id_pattern = R"(^(\d+)\.\d+ - )",
        .list = "condor_q -allusers {ids} -af ClusterId ProcId JobStatus HoldReasonCode",
        // Status 5 is a hold. One that the user has not asked for follows a failure, and lasts for ever.
        .live_pattern = R"(^(\d+) \d+ (?:[12367] \S+|5 (?:1|15))$)",
        .queued_pattern = R"(^(\d+) (\d+) [15] )",
        .element_format = "$1.$2",
        .transit_pattern = R"( [36] \S+$)",
        .withdraw = "condor_rm {ids}",
    },
};

/// Matches nothing if `pattern` is empty.
std::regex compiled(std::string_view pattern) {
    return std::regex(pattern.empty() ? "(?!)" : std::string(pattern));
}

Words lines_of(std::string_view text) {
    constexpr std::size_t longest_line = 1000; // std::regex recurses for each character.
    Words lines;
    for (const auto line : split(text, '\n')) {
        lines.emplace_back(trim(line).substr(0, longest_line));
    }
    return lines;
}

/// For each line that matches, the pattern's first group, or "" if it has none.
std::vector<std::string> find_in_lines(std::string_view pattern, std::string_view text) {
    const auto expression = compiled(pattern);
    std::vector<std::string> found;
    for (const auto& line : lines_of(text)) {
        if (std::smatch match; std::regex_search(line, match, expression)) {
            found.push_back(match.str(1));
        }
    }
    return found;
}

} // namespace

std::span<const Scheduler> schedulers() {
    return table;
}

const Scheduler* find_scheduler(std::string_view name) {
    const auto* found = std::ranges::find(table, name, &Scheduler::name);
    return found != table.end() ? found : nullptr;
}

std::string scheduler_names() {
    std::string names;
    for (const auto& scheduler : table) {
        names.append(names.empty() ? "" : ", ").append(scheduler.name);
    }
    return names;
}

std::uint32_t largest_array(const Scheduler& scheduler, std::string_view output) {
    std::optional<std::int64_t> least;
    for (const auto& line : lines_of(output)) {
        if (const auto limit = parse_integer(line).value_or(0); limit > 0) {
            least = std::min(least.value_or(UINT32_MAX), limit);
        }
    }
    return static_cast<std::uint32_t>(least.value_or(scheduler.usual_largest_array));
}

std::map<std::string, Words> by_cluster(std::span<const std::string> ids) {
    std::map<std::string, Words> clusters;
    for (const auto& id : ids) {
        const auto mark = std::min(id.find(';'), id.size());
        clusters[id.substr(mark)].push_back(id.substr(0, mark));
    }
    return clusters;
}

std::string command_for(std::string_view command, const std::string& cluster, const Words& ids) {
    // The same number may be another job on the cluster that the caller's own variable names.
    const auto choice =
        cluster.empty() ? "unset SLURM_CLUSTERS" : "export SLURM_CLUSTERS=" + shell_words({cluster.substr(1)});
    return choice + "; " + fill_in(command, {{"ids", ids}});
}

std::vector<std::string> submitted_ids(const Scheduler& scheduler, std::string_view output) {
    return find_in_lines(scheduler.id_pattern, output);
}

std::optional<Queue> read_queue(const Scheduler& scheduler, const Words& ids, const Outcome& listing) {
    if (listing.status != 0 && find_in_lines(scheduler.forgotten_pattern, listing.errors).empty()) {
        return std::nullopt;
    }
    const auto live = compiled(scheduler.live_pattern);
    const auto queued = compiled(scheduler.queued_pattern);
    const auto in_transit = compiled(scheduler.transit_pattern);
    Queue queue;
    for (const auto& line : lines_of(listing.output)) {
        std::smatch match;
        if (!std::regex_search(line, match, live) || (match[1].matched && std::ranges::count(ids, match.str(1)) == 0)) {
            continue;
        }
        if (match[1].matched) {
            queue.live_ids.insert(match.str(1));
        }
        if (std::regex_search(line, match, queued)) {
            queue.queued.push_back(match[2].matched ? match.format(std::string(scheduler.element_format))
                                                    : match.str(1));
        } else {
            ++(std::regex_search(line, in_transit) ? queue.in_transit : queue.running);
        }
    }
    return queue;
}

} // namespace rdv::submit
