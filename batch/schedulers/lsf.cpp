// LSF, and OpenLava and volclava, which descend from it. Their commands take an element of an array as
// "NUMBER[INDEX]", and a job outside one has the index 0. `bjobs -UF` is the one listing that all of them have.
#include <algorithm>
#include <array>
#include <ctime>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "batch/scheduler.h"
#include "support/duration.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

constexpr std::array lsf_reasons{
    PendingReason{"his/her job slot limit", meaning_of_a_cap, Obstacle::user_cap},
    PendingReason{"per-user job slot limit of the queue", meaning_of_a_cap, Obstacle::user_cap},
    PendingReason{"User has reached", meaning_of_a_cap, Obstacle::user_cap},
    PendingReason{"queue has reached its job slot limit", meaning_of_a_cap, Obstacle::shared_cap},
    PendingReason{"groups has reached its job slot limit", meaning_of_a_cap, Obstacle::other_cap},
    PendingReason{"limit defined", meaning_of_a_cap, Obstacle::other_cap},
    PendingReason{"ependency condition invalid", "a job that it depends on has failed"},
};

/// Only IBM's LSF says why it has ended a job.
constexpr std::array<std::pair<const char*, JobEnd::Cause>, 7> termination_reasons{{
    {"TERM_RUNLIMIT", JobEnd::Cause::time_limit},
    {"TERM_PREEMPT", JobEnd::Cause::preempted},
    {"TERM_MEMLIMIT", JobEnd::Cause::out_of_memory},
    {"TERM_REQUEUE", JobEnd::Cause::requeued},
    {"TERM_ZOMBIE", JobEnd::Cause::node_failure},
    {"OWNER", JobEnd::Cause::job_cancelled},
    {"ADMIN", JobEnd::Cause::job_cancelled},
}};

class Lsf : public Scheduler {
public:
    [[nodiscard]] std::string_view name() const override { return "lsf"; }

    [[nodiscard]] JobVariables job_variables() const override {
        return {.job = "LSB_JOBID",
                .index = "LSB_JOBINDEX",
                .least_index = 1,
                .restarts = "LSB_RESTART",
                .patterns = {"LSB_*", "LSF_*", "LS_*PID"}};
    }

    [[nodiscard]] Allocation allocation(const Environment& job, std::string_view host) const override {
        Words hosts;
        for (const auto& row : rows_of(job("LSB_MCPU_HOSTS").value_or(""))) {
            // Each host is followed by its number of CPUs.
            for (std::size_t at = 0; at < row.size(); at += 2) {
                hosts.push_back(row[at]);
            }
        }
        auto given = among_hosts(hosts, host, job("LSF_PM_TASKID").has_value());
        given.launcher = "blaunch";
        return given;
    }

    [[nodiscard]] TimeLimit time_left(const Environment& job, const RunCommand& run) const override {
        const auto id = element(job("LSB_JOBID").value_or(""), job("LSB_JOBINDEX").value_or("0"));
        // A run limit shows as "HOURS:MINUTES L". Other letters mark estimates.
        const auto rows = rows_of(run(lsf_command({"bjobs", "-noheader", "-o", "time_left", id})).output);
        if (rows.size() == 1 && rows[0].size() == 2 && rows[0][1] == "L") {
            return parse_duration(rows[0][0] + ":00");
        }
        // The descendants have no such field. They show the limit as "5.0 min", on the line below its heading.
        const auto facts = run(lsf_command({"bjobs", "-UF", id})).output;
        const auto limit = parse_duration(std::string(word_after(facts, "\n RUNLIMIT")) + "m");
        const auto age = age_of(event_in(facts, "tarted "));
        return limit && age ? TimeLimit(*limit - *age) : std::nullopt;
    }

    [[nodiscard]] std::string final_output_file(const Environment& job, const RunCommand& /*run*/) const override {
        const auto file = job("LSB_OUTPUTFILE");
        return file && *file != "/dev/null" ? (std::filesystem::path(job("LS_SUBCWD").value_or("")) / *file).string()
                                            : "";
    }

    [[nodiscard]] EndSignals end_signals() const override {
        return {
            .at_limit = SIGUSR2, .at_kill = SIGINT, .reach_all = true, .time_after_limit = std::chrono::minutes(10)};
    }

    [[nodiscard]] bool is_available(const RunCommand& /*run*/) const override { return is_on_path("bsub"); }

    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& /*submitter*/) const override {
        if (request.nodes > 1 && is_on_path("bsub") && !is_on_path("blaunch")) {
            throw std::invalid_argument("this LSF has no blaunch to start a job on several nodes; leave out "
                                        "--nodes-per-job, and submit more jobs instead");
        }
        // The limit is [HOURS:]MINUTES.
        const auto limit = value_of({"-W"}, request.options).value_or("");
        return {.throttle = throttle_of_range(value_of(array_option(), request.options)),
                .time_limit = parse_duration(limit + (contains(limit, ":") ? ":00" : "m"))};
    }

    [[nodiscard]] std::optional<std::vector<Cap>> caps(const JobRequest& request, const Environment& submitter,
                                                       const RunCommand& run) const override {
        const auto cell = [](const std::vector<Words>& table, std::string_view heading) {
            const auto column = table.size() == 2 ? std::ranges::find(table[0], heading) - table[0].begin() : 0;
            return column > 0 && column < std::ssize(table[1]) ? table[1][static_cast<std::size_t>(column)] : "";
        };
        const auto queue = queue_of(request, submitter, run);
        if (queue.empty()) {
            return std::nullopt;
        }
        const auto user = rows_of(run(lsf_command({"busers"})).output);
        const auto queues = rows_of(run(lsf_command({"bqueues", "-w", queue})).output);
        std::vector<Cap> caps;
        add_cap(caps, Cap::Of::cpus, cell(user, "MAX"), "your MAX in `busers`");
        add_cap(caps, Cap::Of::cpus, cell(queues, "JL/U"), "JL/U of the queue " + queue);
        add_cap(caps, Cap::Of::cpus, cell(queues, "MAX"), "MAX of the queue " + queue);
        return queues.size() == 2 ? std::optional(caps) : std::nullopt;
    }

    [[nodiscard]] QueueRules queue_rules(const JobRequest& request, const Environment& submitter,
                                         const RunCommand& run) const override {
        const auto queue = queue_of(request, submitter, run);
        const auto facts = queue.empty() ? "" : run(lsf_command({"bqueues", "-l", queue})).output;
        QueueRules rules{.reserves = facts.empty() ? std::nullopt : std::optional(contains(facts, "reservation time"))};
        // The default limits come before the largest. A limit may follow a least and a default value.
        const auto largest = std::string_view(facts).substr(facts.find("MAXIMUM LIMITS") + 1);
        if (const auto limit = rows_of(cell_below(largest, "RUNLIMIT")); !limit.empty()) {
            add_time_cap(rules.caps, parse_duration(limit[0].front() + "m"), "RUNLIMIT of the queue " + queue);
        }
        for (const auto* name : {"PROCLIMIT", "TASKLIMIT"}) {
            if (const auto limit = rows_of(cell_below(largest, name)); !limit.empty()) {
                add_cap(rules.caps, Cap::Of::cpus_per_job, limit[0].back(), name + (" of the queue " + queue));
            }
        }
        if (!is_on_path("blaunch")) {
            rules.caps.push_back({Cap::Of::nodes_per_job, 1, "this LSF, which has no blaunch,"});
        }
        return rules;
    }

    [[nodiscard]] Excess excess_in(std::string_view words) const override {
        return excess_by_marks(words, {"Too many processors", "Too many tasks"}, {"RUNLIMIT"});
    }

    [[nodiscard]] OptionNames array_option() const override { return {"-J"}; }

    [[nodiscard]] std::uint32_t largest_array(const RunCommand& run) const override {
        return count_in(std::string(word_after(run(lsf_command({"bparams", "-l"})).output, "MAX_JOB_ARRAY_SIZE =")),
                        1000);
    }

    [[nodiscard]] Words directives(const JobRequest& request) const override {
        Words lines{fmt::format("#BSUB -n {}", request.nodes * request.cpus()),
                    fmt::format("#BSUB -R \"span[ptile={}]\"", request.cpus()),
                    fmt::format("#BSUB -o {}.%J.%I.out", request.name),
                    request.jobs > 1 ? fmt::format("#BSUB -J \"{}[1-{}]\"", request.name, request.jobs)
                                     : "#BSUB -J " + request.name};
        if (request.exclusive) {
            lines.emplace_back("#BSUB -x");
        }
        if (request.time_limit) {
            lines.push_back(fmt::format("#BSUB -W {}", in_minutes(*request.time_limit)));
        }
        lines.emplace_back("unset LSB_NTRIES");
        return lines;
    }

    [[nodiscard]] std::string on_each_node(const JobRequest& /*request*/, const std::string& command) const override {
        return R"sh(exec blaunch -no-shell -z "$(printf '%s %.0s' $LSB_MCPU_HOSTS)" )sh" + command;
    }

    [[nodiscard]] std::vector<Command> submit_commands(const JobRequest& request) const override {
        return {lsf_command(followed_by({"bsub"}, options_of(request)))};
    }

    [[nodiscard]] bool means_full_queue(std::string_view errors) const override {
        return contains(errors, "Pending job threshold") || contains(errors, "pending job limit");
    }

    [[nodiscard]] Words submitted_ids(std::string_view output) const override {
        const auto id = leading_number(word_after(output, "Job <"));
        return id.empty() ? Words{} : Words{id};
    }

    /// The long listing shows the start of each job's script, which has the tag.
    [[nodiscard]] std::optional<Words> find(const JobRequest& request, const RunCommand& run) const override {
        const auto answer = run(lsf_command({"bjobs", "-UF"}));
        auto ids = ids_of_records_with(request.tag, answer.output, "Job <");
        for (auto& id : ids) {
            id = leading_number(id);
        }
        return answer.succeeded() || contains(answer.errors, "No unfinished job") ? std::optional(ids) : std::nullopt;
    }

    [[nodiscard]] std::optional<Listing> list(const Words& ids, const RunCommand& run) const override {
        const auto answer = run(lsf_command(followed_by({"bjobs", "-UF"}, ids)));
        const auto text = "\n" + answer.output;
        Listing jobs;
        std::ranges::transform(records_of(text, "\nJob <"), std::back_inserter(jobs), job_from);
        return answer.succeeded() || (!answer.timed_out && contains(answer.errors, "is not found"))
                   ? std::optional(jobs)
                   : std::nullopt;
    }

    [[nodiscard]] std::optional<std::size_t> count_running_jobs(const RunCommand& run) const override {
        const auto answer = run(lsf_command({"bjobs", "-r", "-w"}));
        const auto is_job = [](const Words& row) { return parse_integer(row[0]).has_value(); };
        return answer.succeeded() ? std::optional<std::size_t>(std::ranges::count_if(rows_of(answer.output), is_job))
                                  : std::nullopt;
    }

    [[nodiscard]] std::vector<Command> cancel_commands(const Words& ids) const override {
        return {lsf_command(followed_by({"bkill"}, ids))};
    }

    [[nodiscard]] std::string id_of(const std::string& own_name, const Words& /*ids*/) const override {
        return leading_number(own_name);
    }

private:
    /// Otherwise a command tries for ever to reach the controller, and bsub to find room in the queue.
    [[nodiscard]] static Command lsf_command(Words words) { return {std::move(words), {}, {"LSB_NTRIES=1"}}; }

    /// Empty unless it is certain to be one queue.
    [[nodiscard]] static std::string queue_of(const JobRequest& request, const Environment& submitter,
                                              const RunCommand& run) {
        auto queue =
            value_of({"-q"}, detached("-q", request.options)).value_or(submitter("LSB_DEFAULTQUEUE").value_or(""));
        if (queue.empty()) {
            queue = line_after(run(lsf_command({"bparams"})).output, "Default Queues:");
        }
        return contains(queue, " ") ? "" : queue;
    }

    /// Limits stand in columns of a fixed width, on the line below their names.
    [[nodiscard]] static std::string_view cell_below(std::string_view text, std::string_view heading) {
        constexpr std::size_t column_width = 24;
        const auto lines = split(text, '\n');
        for (std::size_t at = 0; at + 1 < lines.size(); ++at) {
            if (const auto column = lines[at].find(heading); column < lines[at + 1].size()) {
                return lines[at + 1].substr(column, column_width);
            }
        }
        return "";
    }

    /// A requirement on the command line replaces the script's, and the descendants take only one.
    [[nodiscard]] static Words options_of(const JobRequest& request) {
        auto options = detached("-R", request.options);
        const auto flag = std::find(options.rbegin(), options.rend(), "-R");
        const bool has_own = flag != options.rend() && flag != options.rbegin();
        if (!has_own && request.excluded_hosts.empty()) {
            return options;
        }
        const bool has_span = std::ranges::any_of(options, [](const auto& word) { return contains(word, "span["); });
        auto& text = has_own ? *flag.base() : options.insert(options.end(), {"-R", ""})[1];
        // A compound requirement says for itself how the job's parts are placed.
        if (contains(text, "{")) {
            return options;
        }
        if (!request.excluded_hosts.empty()) {
            const auto others = fmt::format("hname!={}", fmt::join(request.excluded_hosts, " && hname!="));
            // What comes before the first section is a selection too.
            const auto bracket = text.find('[');
            const auto sections = bracket == std::string::npos ? text.size() : text.rfind(' ', bracket) + 1;
            if (!trim(text.substr(0, sections)).empty()) {
                text = fmt::format("select[{}] {}", trim(text.substr(0, sections)), text.substr(sections));
            }
            if (const auto start = text.find("select["); start == std::string::npos) {
                text = fmt::format("select[{}] {}", others, text);
            } else {
                text.insert(std::min(text.find(']', start), text.size()), ") && " + others);
                text.insert(text.find('[', start) + 1, "(");
            }
        }
        text = fmt::format("{}{}", trim(text), has_span ? "" : fmt::format(" span[ptile={}]", request.cpus()));
        return options;
    }

    /// The first line with this `mark`, of those that begin with a time.
    [[nodiscard]] static std::string_view event_in(std::string_view record, std::string_view mark) {
        const auto lines = split(record, '\n');
        const auto found = std::ranges::find_if(lines, [&](auto line) { return contains(line, mark) && age_of(line); });
        return found == lines.end() ? "" : *found;
    }

    /// For a line that begins as "Thu Dec 31 08:14:02" does. It names no year, so this takes the latest such moment
    /// that has come, and allows for a scheduler's clock that is a day ahead.
    [[nodiscard]] static TimeLimit age_of(std::string_view event) {
        constexpr std::time_t day = 86400;
        const auto now = std::time(nullptr);
        const auto latest = now + day;
        std::tm parts{};
        ::localtime_r(&latest, &parts);
        if (::strptime(std::string(event).c_str(), "%a %b %d %H:%M:%S", &parts) == nullptr) {
            return std::nullopt;
        }
        const auto in_year = [parts](int year) {
            auto moment = parts;
            moment.tm_year = year;
            moment.tm_isdst = -1;
            return std::mktime(&moment);
        };
        const auto time = in_year(in_year(parts.tm_year) > latest ? parts.tm_year - 1 : parts.tm_year);
        return std::chrono::seconds(std::max<std::time_t>(now - time, 0));
    }

    [[nodiscard]] static std::string in_angles(std::string_view text, std::string_view label) {
        const auto rest = line_after(text, label);
        return std::string(rest.substr(0, rest.find('>')));
    }

    /// Each has a line of its own.
    [[nodiscard]] static std::string reasons_in(std::string_view record) {
        constexpr std::string_view heading = "\n PENDING REASONS:\n";
        const auto start = record.find(heading);
        const auto lines = start == std::string_view::npos ? "" : record.substr(start + heading.size());
        const auto reasons = in_one_line(lines.substr(0, lines.find("\n\n")));
        return reasons.substr(0, reasons.find_last_not_of(';') + 1);
    }

    [[nodiscard]] static JobEnd end_in(std::string_view record) {
        const auto exit = event_in(record, "Exited");
        auto said = line_after(event_in(record, "TERM_"), ">; ");
        for (const auto& [mark, cause] : termination_reasons) {
            if (contains(said, mark)) {
                return {printable(said), cause};
            }
        }
        said = exit.substr(std::min(exit.find("Exited"), exit.size()));
        const auto signal = parse_integer(leading_number(line_after(exit, "by signal ")));
        const auto status =
            signal ? status_after_signal + *signal : count_in(leading_number(line_after(exit, "exit code ")), 0);
        return {printable(said.substr(0, said.find('.'))),
                status == status_after_signal + SIGUSR2 ? JobEnd::Cause::time_limit : cause_by_status(status)};
    }

    [[nodiscard]] static ListedJob job_from(std::string_view record) {
        constexpr std::chrono::seconds time_to_requeue{5};
        const auto id = in_angles(record, "Job <");
        const auto state = in_angles(record, ", Status <");
        const auto index = leading_number(word_after(id, "["));
        const auto start = event_in(record, "tarted ");
        ListedJob job{.id = id,
                      .submitted_as = leading_number(id),
                      .own_name = leading_number(id) + (index.empty() ? "" : "." + index),
                      .state = state == "DONE" || state == "EXIT"    ? JobState::ended
                               : state == "PEND" || state == "PSUSP" ? JobState::queued
                                                                     : JobState::running,
                      .state_name = state,
                      .obstacle = state == "PSUSP" ? Obstacle::hold : Obstacle::none,
                      .host = in_angles(start, "<")};
        // A host may have its number of slots before it, as in "4*node1".
        job.host.erase(0, job.host.find('*') + 1);
        if (job.is_pending()) {
            job.reason = reasons_in(record);
            explain_reason(job, state == "PEND" ? lsf_reasons : std::span<const PendingReason>());
        } else if (state == "EXIT") {
            job.end = end_in(record);
            job.state_name += job.end.text.empty() ? "" : ", " + job.end.text;
            // A job that is requeued shows as ended for a moment.
            const auto age = age_of(event_in(record, "Exited"));
            if (!start.empty() && job.end.cause != JobEnd::Cause::time_limit && age && age < time_to_requeue) {
                job.state = JobState::ending;
            }
        }
        return job;
    }

    [[nodiscard]] static std::string element(const std::string& number, const std::string& index) {
        return index == "0" ? number : fmt::format("{}[{}]", number, index);
    }
};

} // namespace

const Scheduler* lsf() {
    static const Lsf scheduler;
    return &scheduler;
}

} // namespace rdv::batch
