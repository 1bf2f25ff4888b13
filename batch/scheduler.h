// The one interface to all batch schedulers. Each has a file in schedulers/, and a line in the lists of scheduler.cpp.
//
// A scheduler has no state and starts no process. It is handed a function that runs its commands, so its caller
// chooses the time limit and how to wait. The defaults here are those of a scheduler that cannot tell.
#pragma once

#include <csignal>
#include <memory>
#include <span>

#include "batch/command.h"
#include "batch/job.h"
#include "batch/listing.h"
#include "batch/options.h"

namespace rdv::batch {

using TimeLimit = std::optional<std::chrono::milliseconds>;

/// The names of the variables in which a scheduler describes a job to itself; null where it has none.
struct JobVariables {
    const char* job = nullptr;
    /// Tells apart the jobs that share `job`.
    const char* task = nullptr;
    const char* index = nullptr;
    const char* first_index = nullptr;
    /// A lower index stands for "not in an array".
    std::int64_t least_index = 0;
    /// What an array's elements share. Without it, that is `job` up to one of `index_marks`, or all of it.
    const char* array = nullptr;
    const char* index_marks = nullptr;
    /// A count, or any word for "at least once".
    const char* restarts = nullptr;
    std::int64_t restarts_at_first = 0;
    /// Without this or `index`, `job` is some other tool's variable of the same name.
    const char* proof = nullptr;
    /// The names above are no variables, but attributes in the file that this variable names.
    const char* ad_file = nullptr;
    /// Patterns for further variables that would mislead a job which this one submits.
    std::vector<const char*> not_inherited;
    /// Patterns for all that describes the job or its host. A rank on another job must not get these.
    Words patterns;
};

/// The first signals with which a scheduler ends a job.
struct EndSignals {
    int at_limit = SIGTERM;
    /// At a cancellation or a requeue.
    int at_kill = SIGTERM;
    /// They go to every process of the job.
    bool reach_all = false;
    /// How long a job can count on living after its limit.
    std::chrono::milliseconds time_after_limit = std::chrono::seconds(30);
};

/// Follows the name of the signal, in the notice of a job that has got EndSignals::at_limit.
inline constexpr const char* limit_notice = ", which announces the time limit";

/// For a job that can be preempted.
struct Preemption {
    /// Present if this process would not get the signal with which the grace time begins. The command runs until its
    /// stdin ends, and prints a line at that signal.
    std::optional<Command> sentinel;
    /// Present if the job is being preempted: what is left of its grace time.
    TimeLimit grace;
    /// The scheduler's word for a preemption.
    std::string notice;
};

/// What a grace time is taken to be where the scheduler does not tell.
inline constexpr std::chrono::minutes unknown_grace{10};

/// A site's limit on what one user's jobs can have at once, or on what one job can have.
struct Cap {
    enum class Of { running_jobs, queued_jobs, cpus, nodes, cpus_per_job, nodes_per_job, seconds_per_job };
    Of of;
    std::uint64_t most;
    /// In the scheduler's words, as "MaxJobsPU of the QOS normal".
    std::string source;
};

/// What a request's queue shows to every user.
struct QueueRules {
    /// Whether hosts are kept free for a large job that waits, so that smaller ones cannot starve it. Nothing if the
    /// scheduler does not tell.
    std::optional<bool> reserves;
    std::vector<Cap> caps;
    /// 0 if the scheduler does not tell.
    std::uint64_t most_cpus_per_node = 0;
};

/// What a job asks too much of.
enum class Excess { none, nodes, time };

/// One array of jobs that are alike, or a single job.
struct JobRequest {
    /// In letters that every scheduler takes.
    std::string name;
    /// Unique to this request. `find` recognizes its jobs by it.
    std::string tag;
    std::uint32_t jobs = 1;
    /// How many jobs have been submitted for the group before these.
    std::uint32_t offset = 0;
    std::uint32_t nodes = 1;
    /// On each node.
    std::uint32_t ranks = 1;
    /// 0: not asked for.
    std::uint32_t cpus_per_rank = 0;
    std::uint32_t threads = 1;
    bool exclusive = false;
    /// Nothing: what the user's options or the site give.
    TimeLimit time_limit;
    /// The job is to go on when one of its hosts fails.
    bool outlives_hosts = false;
    /// What a job script asks of each host, in the scheduler's own words: the rest of a PBS chunk after its count, or
    /// Grid Engine's parallel environment.
    std::string host_resources;
    /// The user's. They come last, and so override rdv's.
    Words options;
    /// The hosts that the jobs are to keep off.
    Words excluded_hosts;
    /// Where the job script is saved, if it does not go to the command's stdin.
    std::string script_file;
    /// For `find`: the ids of the submission's other jobs, which it need not look into.
    Words known_ids;

    [[nodiscard]] std::uint64_t cpus() const { return std::uint64_t{ranks} * std::max(cpus_per_rank, 1U); }
};

/// What the user's options ask of a scheduler, as far as that decides whether a group can run.
struct OptionsRead {
    std::optional<Throttle> throttle;
    TimeLimit time_limit;
    /// The least number of nodes for each job.
    std::int64_t nodes = 1;
    /// What may be a mistake, in sentences for the user.
    Words warnings;
};

enum class ScriptDelivery {
    on_stdin,
    /// The scheduler copies the file when it takes the job. The file's name holds the tag.
    temporary_file,
    /// The job reads the file when it starts.
    shared_file,
};

class Scheduler {
public:
    virtual ~Scheduler() = default;

    /// As --scheduler takes it and Job.scheduler shows it.
    [[nodiscard]] virtual std::string_view name() const = 0;

    // A job, seen from inside.

    [[nodiscard]] virtual JobVariables job_variables() const { return {}; }
    [[nodiscard]] virtual Allocation allocation(const Environment& /*job*/, std::string_view /*host*/) const {
        return {};
    }
    /// May be negative.
    [[nodiscard]] virtual TimeLimit time_left(const Environment& /*job*/, const RunCommand& /*run*/) const {
        return {};
    }
    /// 0 if the job is in no array, or the scheduler does not tell.
    [[nodiscard]] virtual std::int64_t array_size(const Environment& /*job*/) const { return 0; }
    [[nodiscard]] virtual std::optional<Throttle> array_throttle(const Environment& /*job*/,
                                                                 const RunCommand& /*run*/) const {
        return {};
    }
    /// Whether OMP_NUM_THREADS is the scheduler's count of the job's CPUs, and not the user's choice.
    [[nodiscard]] virtual bool has_set_thread_count(const Environment& /*job*/, const RunCommand& /*run*/) const {
        return false;
    }
    /// The last line that the scheduler has written into a job's output about ending it.
    [[nodiscard]] virtual std::string notice_in(std::string_view /*output*/, const std::string& /*job*/) const {
        return "";
    }
    [[nodiscard]] virtual JobEnd read_notice(const std::string& notice) const;
    /// Where the job's output will be once it has ended, if its stdout does not lead there.
    [[nodiscard]] virtual std::string final_output_file(const Environment& /*job*/, const RunCommand& /*run*/) const {
        return "";
    }
    [[nodiscard]] virtual EndSignals end_signals() const { return {}; }
    /// Nothing if the site gives no grace time of its own at a preemption.
    [[nodiscard]] virtual std::optional<Preemption> preemption(const Environment& /*job*/,
                                                               const RunCommand& /*run*/) const {
        return {};
    }

    // A request.

    /// Whether this is the scheduler to submit to when the user names none.
    [[nodiscard]] virtual bool is_available(const RunCommand& /*run*/) const { return false; }
    /// `submitter` has the variables that count as options. Throws std::invalid_argument for what cannot work.
    [[nodiscard]] virtual OptionsRead read_options(const JobRequest& /*request*/,
                                                   const Environment& /*submitter*/) const {
        return {};
    }
    /// What a job gets that asks for no limit.
    [[nodiscard]] virtual TimeLimit default_time_limit(const Words& /*options*/, const Environment& /*submitter*/,
                                                       const RunCommand& /*run*/) const {
        return {};
    }
    /// Those that the request is sure to be under. Nothing if the scheduler does not tell.
    [[nodiscard]] virtual std::optional<std::vector<Cap>>
    caps(const JobRequest& /*request*/, const Environment& /*submitter*/, const RunCommand& /*run*/) const {
        return {};
    }
    [[nodiscard]] virtual QueueRules queue_rules(const JobRequest& /*request*/, const Environment& /*submitter*/,
                                                 const RunCommand& /*run*/) const {
        return {};
    }
    /// From the words with which the scheduler refuses a job, or keeps it pending.
    [[nodiscard]] virtual Excess excess_in(std::string_view /*words*/) const { return Excess::none; }
    /// The option with which users name an array themselves.
    [[nodiscard]] virtual OptionNames array_option() const { return {}; }
    /// The most jobs in one array. 0: no limit.
    [[nodiscard]] virtual std::uint32_t largest_array(const RunCommand& /*run*/) const { return 0; }
    /// The lines for the top of the job script.
    [[nodiscard]] virtual Words directives(const JobRequest& /*request*/) const { return {}; }
    /// The last lines of the job script, which run the shell's `command` once on each of the job's nodes. Empty if rdv
    /// knows no way.
    [[nodiscard]] virtual std::string on_each_node(const JobRequest& /*request*/,
                                                   const std::string& /*command*/) const {
        return "";
    }
    [[nodiscard]] virtual bool can_ask_for_whole_hosts() const { return true; }
    [[nodiscard]] virtual bool can_exclude_hosts() const { return true; }

    // Commands. Those that return an optional give nothing if the scheduler does not answer.

    [[nodiscard]] virtual ScriptDelivery script_delivery() const { return ScriptDelivery::on_stdin; }
    /// Each is run with the tag in its variables, and with a script that has the tag in its second line.
    [[nodiscard]] virtual std::vector<Command> submit_commands(const JobRequest& /*request*/) const { return {}; }
    /// From what one of those commands has printed.
    [[nodiscard]] virtual Words submitted_ids(std::string_view /*output*/) const { return {}; }
    /// Whether such a command has failed with these words because the user has too many jobs in the queue.
    [[nodiscard]] virtual bool means_full_queue(std::string_view /*errors*/) const { return false; }
    /// The ids that submitting the request would have printed, for as long as its jobs have not ended. One may
    /// stand there several times.
    [[nodiscard]] virtual std::optional<Words> find(const JobRequest& /*request*/, const RunCommand& /*run*/) const {
        return {};
    }
    /// The jobs that were submitted as these ids. Those that have ended may be missing.
    [[nodiscard]] virtual std::optional<Listing> list(const Words& /*ids*/, const RunCommand& /*run*/) const {
        return {};
    }
    /// Of all the user's jobs.
    [[nodiscard]] virtual std::optional<std::size_t> count_running_jobs(const RunCommand& /*run*/) const { return {}; }
    /// Whether hosts are reserved for anybody's job now. For a scheduler whose QueueRules do not tell.
    [[nodiscard]] virtual std::optional<bool> has_reservations(const RunCommand& /*run*/) const { return {}; }
    /// For ids of single jobs and of whole arrays.
    [[nodiscard]] virtual std::vector<Command> cancel_commands(const Words& /*ids*/) const { return {}; }

    /// The runs of these jobs that have ended, from a record that lasts longer than the queue's.
    [[nodiscard]] virtual Listing history(const Words& /*ids*/, const RunCommand& /*run*/) const { return {}; }

    // For `rdv why`.

    /// What `list` and `history` take for a job that calls itself `own_name`. Empty if that is no job of this
    /// scheduler. `ids` are those of its submission, if they are known.
    [[nodiscard]] virtual std::string id_of(const std::string& /*own_name*/, const Words& /*ids*/) const { return ""; }
    /// What `list` takes for all jobs that the user has submitted together with this one.
    [[nodiscard]] virtual Words ids_of_siblings(const JobIdentity& job, const RunCommand& run) const;
    /// About the run of `own_name` after so many requeues.
    [[nodiscard]] JobEnd end_of(const std::string& own_name, std::uint32_t restarts, const Words& ids,
                                const RunCommand& run) const;
};

/// That of the job that this process is in.
[[nodiscard]] const Scheduler& own_scheduler(const Environment& variable);

/// Those that `rdv submit` knows, in the order in which it tries them.
[[nodiscard]] std::span<const Scheduler* const> submit_schedulers();
/// "flux, slurm, ...".
[[nodiscard]] std::string submit_scheduler_names();
/// All, in the order in which their variables count. A job also sees the variables of the jobs around it.
[[nodiscard]] std::span<const Scheduler* const> all_schedulers();
/// For a name that is none of theirs, one that cannot tell anything, and whose own name is empty.
[[nodiscard]] const Scheduler& scheduler_named(std::string_view name);
/// Submits through the template of --submit-command, and can do nothing else.
[[nodiscard]] std::unique_ptr<Scheduler> scheduler_from_template(std::string command);

// For the schedulers' own files.

/// A reason for which a scheduler may keep a job pending.
struct PendingReason {
    /// A part of the scheduler's words.
    const char* mark;
    const char* meaning;
    Obstacle obstacle = Obstacle::request;
};
/// Gives a pending job the meaning, the obstacle and the state of the first of these that its reason holds.
void explain_reason(ListedJob& job, std::span<const PendingReason> reasons);
inline constexpr const char* meaning_of_a_cap = "no more may run at once, and the jobs that wait for the group count";

/// For a job whose status alone is known. One that a scheduler's signal has ended has not failed by itself.
[[nodiscard]] JobEnd::Cause cause_by_status(std::int64_t status);

/// Adds the cap, if `most` is a number above 0.
void add_cap(std::vector<Cap>& caps, Cap::Of of, std::string_view most, std::string source);
void add_time_cap(std::vector<Cap>& caps, TimeLimit longest, std::string source);
/// By the first list of which `words` contain a mark.
[[nodiscard]] Excess excess_by_marks(std::string_view words, const OptionNames& of_nodes, const OptionNames& of_time);
/// Rounded up, as a request has it.
[[nodiscard]] std::int64_t in_seconds(std::chrono::milliseconds limit);
[[nodiscard]] std::int64_t in_minutes(std::chrono::milliseconds limit);

/// The name of the user that this process runs as.
[[nodiscard]] std::string user_name();
/// What is left of `limit`, for a job that started when `file` was written.
[[nodiscard]] TimeLimit remainder_since_writing(TimeLimit limit, const std::string& file);
/// What is left of `limit` after `used`, which are both TIMEs.
[[nodiscard]] TimeLimit remainder_of(std::string_view limit, std::string_view used);
/// `otherwise` unless `text` is a number that can count something.
[[nodiscard]] std::uint32_t count_in(const std::optional<std::string>& text, std::uint32_t otherwise);
/// For a scheduler that lists a job's hosts, first the one that runs its script. `is_task`: the scheduler's own
/// launcher has started this process.
[[nodiscard]] Allocation among_hosts(const Words& hosts, std::string_view own_host, bool is_task);
/// Reads the lines "NAME = VALUE" of a file. One that cannot be read has none.
[[nodiscard]] Environment attributes_in(const std::optional<std::string>& path);

} // namespace rdv::batch
