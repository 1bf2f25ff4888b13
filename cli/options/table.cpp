#include "cli/options/table.h"

#include <fmt/core.h>

#include "batch/scheduler.h"
#include "proto/limits.h"

namespace rdv::cli {
namespace {

using for_command::hold;
using for_command::mpiexec;
using for_command::run;
using for_command::shape;
using for_command::submit;
using In = const Reading&;

/// The commands that describe a group's jobs.
constexpr Commands for_jobs = run | hold | submit;
/// The commands that start one step.
constexpr Commands for_one_step = run | submit | mpiexec;
/// To `rdv hold`, such an option is the default for all steps.
constexpr Commands for_any_step = for_one_step | hold;

constexpr std::uint32_t most_restarts = 1'000'000;
constexpr std::uint32_t most_nodes_per_job = 4096;

std::vector<Option> common_options() {
    return {
        {run | hold, "--group", "NAME", "The group to join (required)", [](In in) { in.to.group = in.text; }},
        {mpiexec, "--group", "NAME", "The held group (default: RDV_GROUP)", [](In in) { in.to.group = in.text; }},
        {submit, "--nodes", "N|MIN:MAX",
         "How many hosts the work needs, in jobs that rdv chooses; with a range, MIN will do",
         [](In in) { in.to.jobs = in.jobs(); }},
        {for_jobs, "--time", "TIME", "How long the program may run at a stretch, such as 90m or 4h",
         [](In in) { read_stretch(in, in.policy); }},
        {submit, "--jobs", "N|MIN:MAX", "Instead of --nodes: exactly this many jobs; with a range, MIN will do",
         [](In in) { in.to.jobs = in.jobs(); }},
        {run | hold, "--jobs", "N|MIN:MAX", "How many jobs make up the group; with a range, MIN will do (required)",
         [](In in) { in.to.jobs = in.jobs(); }},
        {shape, "--jobs", "N", "How many jobs make up the group (required)", [](In in) { in.to.jobs = in.jobs(); }},
        {run, "-n,--ranks", "RANKS", "Ranks in this job (default: 1)",
         [](In in) { in.to.launcher.ranks = in.number(0, launch::most_slots); }},
        {submit | shape, "-n,--ranks", "RANKS", "Ranks on each host (default: 1)",
         [](In in) { in.to.launcher.ranks = in.number(1, launch::most_slots); }},
        {hold, "-n,--ranks", "SLOTS", "Room for this many ranks in the job (default: 1)",
         [](In in) { in.to.launcher.ranks = in.number(1, launch::most_slots); }},
        {mpiexec, "-n,--ranks", "RANKS", "Ranks of this program (default: all slots of the complete group)",
         [](In in) { in.to.mpiexec.apps.back().ranks = in.number(1, limits::group_ranks); }, "-np,-c"},
        {mpiexec, "-N,-ppn", "RANKS", "At most this many ranks on each member",
         [](In in) { in.to.mpiexec.ranks_per_member = in.number(1, limits::group_ranks); }, "-npernode,-perhost"},
        {submit | shape, "-o,--option", "OPTION...", "Pass this to the scheduler's submit command",
         [](In in) { in.to.submit.scheduler_options.push_back(in.text); }},
        {submit, "--group", "NAME", "The group's name (default: the program's)", [](In in) { in.to.group = in.text; }},
        {submit, "--hold", "", "Keep the hosts for `rdv mpiexec`; PROGRAM is then a script that runs once",
         [](In in) { in.policy.set_held(true); }},
        {submit, "--wait", "", "Show progress, and exit with the program's status",
         [](In in) { in.to.submit.wait = true; }},
        {submit, "--dry-run", "", "Print the job script, and submit nothing",
         [](In in) { in.to.submit.dry_run = true; }},
    };
}

std::vector<Option> job_options() {
    return {
        {submit, "--split", "auto|never|always", "With --nodes: one job for all hosts, or one for each (default: auto)",
         [](In in) {
             in.to.submit.split = in.one_of({"auto", "never", "always"});
         }},
        {for_jobs, "--grow-every", "TIME",
         "Restart to take in more hosts at most this often (default: three times --warn, at least 15m)",
         [](In in) { in.policy.set_grow_every_ms(std::max<std::uint64_t>(in.milliseconds(), 1)); }},
        {submit | shape, "--nodes-per-job", "K", "Give each job K nodes, with -n ranks on each (default: 1)",
         [](In in) { in.to.submit.nodes_per_job = in.number(1, most_nodes_per_job); }},
        {submit, "--shape", "WORDS...", "One kind of job, by its own --jobs, -n, -o, CPUs, GPUs and -- PROGRAM",
         [](In in) { in.to.submit.shapes.push_back(in.text); }},
        {submit, "--exclusive", "", "Ask for whole hosts, so that no two jobs share one",
         [](In in) { in.to.submit.exclusive = true; }},
        {submit, "--scheduler", "NAME",
         fmt::format("One of {} (default: the one on PATH)", batch::submit_scheduler_names()),
         [](In in) { in.to.submit.scheduler = in.text; }},
        {submit, "--submit-command", "TEMPLATE",
         "Submit each job with this shell command, in which {script} is the job script",
         [](In in) { in.to.submit.submit_command = in.text; }},
        {submit, "--add", "K", "Submit K more jobs for the group named by --group",
         [](In in) { in.to.submit.add = in.number(1, limits::group_jobs); }},
        {for_jobs, "--last-call", "TIME", "How long to wait for more once MIN jobs have come (default: 30s)",
         [](In in) { in.to.launcher.last_call_ms = in.milliseconds(); }},
        {run | submit | shape, "--slots", "SLOTS",
         "Room for this many ranks in the job, spawned ones included (default: RANKS)",
         [](In in) { in.to.launcher.slots = in.number(1, launch::most_slots); }},
        {hold | submit, "--idle-exit", "TIME",
         "Without a script, release the hosts after this long without a step (default: 30m; 0: never)",
         [](In in) { in.policy.set_idle_exit_ms(in.milliseconds()); }},
        {hold | submit, "--keep-mpirun", "",
         "Have the script's mpirun always be the MPI's own, and never `rdv mpiexec`",
         [](In in) { in.to.launcher.keeps_mpirun = true; }},
        {hold | submit, "--start-early", "", "Start the script on the first host to come, before the group is complete",
         [](In in) { in.policy.set_starts_early(true); }},
    };
}

std::vector<Option> placement_options() {
    return {
        {mpiexec, "-H,--host", "HOST[:RANKS],...", "Use only these hosts, and at most so many ranks on each",
         [](In in) { read_hosts(in, in.to.mpiexec.hosts); }, "-hosts"},
        {mpiexec, "--hostfile", "FILE", "The same from a file with lines HOST, HOST:RANKS or HOST slots=RANKS",
         [](In in) { read_host_file(in, in.to.mpiexec.hosts); }, "-machinefile,-f"},
        {mpiexec, "--map-by", "POLICY", "slot, core, node or ppr:N:node, with :PE=CPUS if need be",
         [](In in) { read_mapping(in, in.to); }},
        {mpiexec, "-rr,-bynode", "", "As --map-by node", [](In in) { in.to.mpiexec.spread = true; }},
        {mpiexec, "-pernode", "", "One rank on each member", [](In in) { in.to.mpiexec.ranks_per_member = 1; }},
        {for_any_step | shape, "--bind-to", "UNIT",
         "Bind each rank to its share of the CPUs (the default), or to: core, numa, none",
         [](In in) { in.step.set_bind_to(in.binding_unit()); }},
        {for_any_step | shape, "--cpus-per-rank", "C", "Give each rank C CPUs, and as many threads",
         [](In in) { in.step.set_cpus_per_rank(in.number(1, launch::Binding::most_cpus)); }, "--cpus-per-proc"},
        {for_any_step | shape, "--report-bindings", "", "Say which CPUs each rank has",
         [](In in) { in.step.set_report_bindings(true); }},
        {for_any_step | shape, "--share-devices", "", "Let ranks share GPUs where there are too few",
         [](In in) { in.step.set_share_devices(true); }},
        {for_any_step | shape, "--require-devices", "", "Fail unless each rank can have a GPU",
         [](In in) { in.step.set_require_devices(true); }},
    };
}

std::vector<Option> stream_options() {
    return {
        {for_any_step, "--label", "", "Put the rank before each line of output", [](In in) { in.step.set_label(true); },
         "-l,--tag-output,-prepend-rank"},
        {for_any_step, "--label-host", "", "Put the host and the rank before each line of output",
         [](In in) { in.step.set_label_host(true); }},
        {for_any_step, "--output-from", "RANKS", "Show the output of these ranks only, such as 0,4-7",
         [](In in) { in.step.set_output_from(in.ranks().text()); }},
        {for_any_step, "--capture", "", "Keep the newest output on the server too, for `rdv logs`",
         [](In in) { in.step.set_capture(true); }},
        {for_one_step, "--stdin", "RANK|none", "The rank that reads stdin (default: 0)",
         [](In in) { read_stdin(in, in.step); }},
        {for_any_step, "--start-stopped", "", "Stop the ranks at their start, until they get SIGCONT",
         [](In in) { in.step.set_start_stopped(true); }},
    };
}

/// -x and --mca count for all programs if they come before the first.
VariableChoice& exported_by(In in) {
    auto& line = in.to.mpiexec;
    return line.apps.size() == 1 ? line.for_all_apps : line.apps.back().variables;
}

std::vector<Option> environment_options() {
    return {
        {for_one_step, "--stage", "PATH...",
         "Copy this file or folder from the first job, or from mpiexec, to all hosts",
         [](In in) { in.step.add_stage(in.not_empty("a path")); }},
        {for_one_step, "--collect", "PATTERN...", "At the end, bring the files that match this back from all hosts",
         [](In in) { in.step.add_collect(in.not_empty("a pattern")); }},
        {for_one_step, "--export", "PATTERN...",
         "Give all ranks the first job's, or mpiexec's, variables that match this",
         [](In in) { in.step.add_exports(in.not_empty("a pattern")); }},
        {for_any_step, "--torch", "", "Set the variables that torchrun sets", [](In in) { in.step.set_torch(true); }},
        {for_any_step, "--no-mpi", "", "The ranks are not meant to form one MPI world, although the program could",
         [](In in) { in.step.set_no_mpi(true); }},
        {mpiexec, "-wd,-wdir", "FOLDER", "Start the ranks there (default: this folder)",
         [](In in) { in.to.mpiexec.apps.back().folder = in.text; }},
        {mpiexec, "-x", "NAME[=VALUE]", "Set or pass on a variable", [](In in) { read_variable(in, exported_by(in)); }},
        {mpiexec, "-genv", "NAME VALUE", "Set a variable for all programs",
         [](In in) { read_variable(in, in.to.mpiexec.for_all_apps); }},
        {mpiexec, "-env", "NAME VALUE", "Set a variable for this program",
         [](In in) { read_variable(in, in.to.mpiexec.apps.back().variables); }},
        {mpiexec, "-genvlist", "NAMES", "Pass on these variables to all programs",
         [](In in) { read_variable_names(in, in.to.mpiexec.for_all_apps); }},
        {mpiexec, "-envlist", "NAMES", "Pass on these variables to this program",
         [](In in) { read_variable_names(in, in.to.mpiexec.apps.back().variables); }},
        {mpiexec, "-genvnone", "", "Pass on no other variables",
         [](In in) { in.to.mpiexec.for_all_apps.only_these = true; }},
        {mpiexec, "-envnone", "", "Pass on no other variables to this program",
         [](In in) { in.to.mpiexec.apps.back().variables.only_these = true; }},
        {mpiexec, "--mca", "NAME VALUE", "Set OMPI_MCA_NAME",
         [](In in) { read_mca_setting(in, "OMPI_MCA_", exported_by(in)); }, "--omca"},
        {mpiexec, "--gmca", "NAME VALUE", "Set OMPI_MCA_NAME for all programs",
         [](In in) { read_mca_setting(in, "OMPI_MCA_", in.to.mpiexec.for_all_apps); }, "--gomca"},
        {mpiexec, "--pmixmca", "NAME VALUE", "Set PMIX_MCA_NAME",
         [](In in) { read_mca_setting(in, "PMIX_MCA_", in.to.mpiexec.for_all_apps); }, "--gpmixmca"},
    };
}

std::vector<Option> failure_options() {
    return {
        {for_jobs, "--max-restarts", "N",
         "Start the program or script again after a failure, up to N times (default: 0)",
         [](In in) { in.policy.set_max_restarts(in.number(0, most_restarts)); }},
        {for_jobs, "--restart-on", "CAUSES", "Restart only after these: crash,error,lost,interrupt,stall",
         [](In in) { read_restart_causes(in, in.policy); }},
        {for_jobs, "--restart-pause", "TIME",
         "Wait this long after an attempt that has failed quickly (default: from 0 up to 1m)",
         [](In in) { in.policy.set_restart_pause_ms(in.milliseconds()); }},
        {for_jobs, "--until", "COMMAND", "After each attempt, this shell command exits with 0 if the work is done",
         [](In in) { in.policy.set_until(in.not_empty("a shell command")); }},
        {for_any_step, "--stall", "TIME", "End the ranks if none has printed, or made --progress, for this long",
         [](In in) { in.step.set_stall_ms(in.milliseconds_with_unit()); }},
        {for_any_step, "--progress", "PATTERN...", "The work goes on as long as files that match this change",
         [](In in) { in.step.add_progress(in.not_empty("a pattern")); }},
        {for_any_step, "--tolerate", "children|ranks",
         "Go on when a disconnected spawned world fails, or with Open MPI 5's ULFM, when any rank dies",
         [](In in) {
             in.policy.set_tolerance(in.one_of({"children", "ranks"}) == "ranks" ? v1::TOLERATE_RANKS
                                                                                 : v1::TOLERATE_CHILDREN);
             in.step.set_tolerance(in.policy.tolerance());
         }},
        {mpiexec, "--enable-recovery", "", "As --tolerate children",
         [](In in) { in.step.set_tolerance(std::max<std::uint32_t>(in.step.tolerance(), v1::TOLERATE_CHILDREN)); }},
        {mpiexec, "--with-ft", "ulfm", "As --tolerate ranks",
         [](In in) {
             static_cast<void>(in.one_of({"ulfm", "mpi"}));
             in.step.set_tolerance(v1::TOLERATE_RANKS);
         }},
        {for_jobs, "--spares", "K", "Expect K more jobs than the group needs",
         [](In in) { in.policy.set_spares(in.number(0, limits::group_jobs)); }},
        {submit, "--max-replacements", "N",
         "Replace at most N jobs until the program makes progress (default: twice as many as are submitted)",
         [](In in) { in.to.submit.max_replacements = in.number(0, limits::group_jobs); }},
        {for_any_step, "--grace", "TIME", "The time between SIGTERM and SIGKILL (default: 30s, or the held group's)",
         [](In in) { in.step.set_grace_ms(in.milliseconds()); }},
        {for_jobs, "--need", "TIME", "A job with less time left gives up its place instead of starting",
         [](In in) { in.policy.set_need_ms(in.milliseconds()); }},
        {for_jobs, "--warn", "SIGNAL@TIME", "Signal all ranks this long before the earliest time limit",
         [](In in) { read_warning(in, in.policy); }},
        {run | hold, "--time-left", "TIME", "This job's time limit, from now (default: the scheduler's)",
         [](In in) { in.to.launcher.time_left = std::chrono::milliseconds(in.milliseconds()); }},
        // In a Policy, 0 would leave it to the server.
        {for_jobs, "--death-after", "TIME", "The silence after which a job counts as lost (default: the server's)",
         [](In in) { in.policy.set_death_after_ms(std::max<std::uint64_t>(in.milliseconds(), 1)); }},
    };
}

std::vector<Option> other_options() {
    return {
        {for_jobs | mpiexec, "--uri", "URI", "The server's URI, or the file that holds it (default: RDV_URI)",
         [](In in) { in.to.uri = in.text; }},
        {for_jobs | mpiexec, "--timeout", "TIME",
         "Give up waiting for the group after this long (default: RDV_TIMEOUT)",
         [](In in) { in.to.timeout = in.text; }},
        {mpiexec, "--oversubscribe", "", "Taken, and without effect", [](In /*in*/) {},
         "--nooversubscribe,--allow-run-as-root,-q,--quiet,-genvall,-envall,--use-hwthread-cpus"},
        {mpiexec, "-V,--version", "", "Print the version and exit",
         [](In in) { in.to.mpiexec.action = MpiexecArguments::Action::version; }, "-info"},
        {mpiexec, "-h,--help", "", "Print this help message and exit",
         [](In in) { in.to.mpiexec.action = MpiexecArguments::Action::help; }},
    };
}

} // namespace

const std::vector<OptionSection>& option_table() {
    static const std::vector<OptionSection> table{
        {"Common options", common_options()},
        {"Jobs", job_options()},
        {"CPUs and GPUs", placement_options()},
        {"Output and debugging", stream_options()},
        {"Files and variables", environment_options()},
        {"Failures and time limits", failure_options()},
        {"Other options", other_options()},
    };
    return table;
}

} // namespace rdv::cli
