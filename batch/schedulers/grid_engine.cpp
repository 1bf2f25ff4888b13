// Grid Engine. An element of an array is "NUMBER.INDEX".
#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "batch/scheduler.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

class GridEngine : public Scheduler {
public:
    [[nodiscard]] std::string_view name() const override { return "sge"; }

    [[nodiscard]] JobVariables job_variables() const override {
        return {.job = "JOB_ID",
                .index = "SGE_TASK_ID",
                .first_index = "SGE_TASK_FIRST",
                .restarts = "RESTARTED",
                .proof = "SGE_JOB_SPOOL_DIR",
                .patterns = {"SGE_*", "JOB_ID", "JOB_NAME", "JOB_SCRIPT", "NSLOTS", "NHOSTS", "PE_HOSTFILE"}};
    }

    [[nodiscard]] TimeLimit time_left(const Environment& job, const RunCommand& run) const override {
        const auto facts = describe(job, run);
        auto requests = std::string_view(facts).substr(std::min(facts.find("hard resource_list:"), facts.size()));
        requests = requests.substr(0, requests.find('\n'));
        auto limit =
            shorter(parse_duration(word_after(requests, "h_rt=")), parse_duration(word_after(requests, "s_rt=")));
        if (const auto queue_name = job("QUEUE"); queue_name && !facts.empty()) {
            const auto queue = run({{"qconf", "-sq", *queue_name}}).output;
            limit = shorter(limit, shorter(parse_duration(word_after(queue, "\nh_rt ")),
                                           parse_duration(word_after(queue, "\ns_rt "))));
        }
        // The execution daemon writes this file as it starts the job.
        return remainder_since_writing(limit, job("SGE_JOB_SPOOL_DIR").value_or("") + "/config");
    }

    [[nodiscard]] std::int64_t array_size(const Environment& job) const override {
        const std::int64_t last = count_in(job("SGE_TASK_LAST"), 0);
        return (last - count_in(job("SGE_TASK_FIRST"), 0)) / std::max(count_in(job("SGE_TASK_STEPSIZE"), 1), 1U) + 1;
    }

    [[nodiscard]] std::optional<Throttle> array_throttle(const Environment& job, const RunCommand& run) const override {
        return throttle_from(std::string(word_after(describe(job, run), "\nmaximum concurrency:")), "-tc ");
    }

    [[nodiscard]] bool is_available(const RunCommand& /*run*/) const override { return is_on_path("qconf"); }

    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& /*submitter*/) const override {
        const auto& options = request.options;
        OptionsRead read{.throttle = throttle_from(value_of({"-tc"}, options), "-tc "),
                         .time_limit = shorter(parse_duration(listed_value("-l", "h_rt", options).value_or("")),
                                               parse_duration(listed_value("-l", "s_rt", options).value_or("")))};
        // Only the user knows the names of the site's parallel environments.
        if (request.cpus() > 1 && !value_of({"-pe"}, options)) {
            read.warnings.push_back(fmt::format("each job asks for one CPU for its {}; add -o '-pe NAME {}' for more",
                                                counted(request.ranks, "rank"), request.cpus()));
        }
        return read;
    }

    [[nodiscard]] OptionNames array_option() const override { return {"-t"}; }

    [[nodiscard]] std::uint32_t largest_array(const RunCommand& run) const override {
        return count_in(std::string(word_after(run({{"qconf", "-sconf"}}).output, "max_aj_tasks ")), 0);
    }

    [[nodiscard]] Words directives(const JobRequest& request) const override {
        Words lines{fmt::format("#$ -N {} -S /bin/sh -V -cwd -j y", request.name),
                    request.jobs > 1 ? fmt::format("#$ -t 1-{} -o {}.$JOB_ID.$TASK_ID.out", request.jobs, request.name)
                                     : fmt::format("#$ -o {}.$JOB_ID.out", request.name)};
        if (request.exclusive) {
            lines.emplace_back("#$ -l exclusive=true");
        }
        return lines;
    }

    [[nodiscard]] std::vector<Command> submit_commands(const JobRequest& request) const override {
        return {{followed_by({"qsub", "-terse"}, request.options)}};
    }

    /// An array is printed as "12.1-3:1".
    [[nodiscard]] Words submitted_ids(std::string_view output) const override {
        Words ids;
        for (const auto& row : rows_of(output)) {
            if (const auto number = row[0].substr(0, row[0].find('.')); row.size() == 1 && parse_integer(number)) {
                ids.push_back(number);
            }
        }
        return ids;
    }

    /// The tag is among the variables that `qstat -j` shows.
    [[nodiscard]] std::optional<Words> find(const JobRequest& request, const RunCommand& run) const override {
        const auto jobs = own_jobs(run);
        if (!jobs || jobs->empty()) {
            return jobs ? std::optional(Words{}) : std::nullopt;
        }
        Words ids;
        for (const auto& job : *jobs) {
            if (ids.empty() || ids.back() != job.submitted_as) {
                ids.push_back(job.submitted_as);
            }
        }
        const auto answer = run({{"qstat", "-j", fmt::format("{}", fmt::join(ids, ","))}});
        return answer.succeeded() ? std::optional(ids_of_records_with(request.tag, answer.output, "\njob_number:"))
                                  : std::nullopt;
    }

    [[nodiscard]] std::optional<Listing> list(const Words& ids, const RunCommand& run) const override {
        auto jobs = own_jobs(run);
        if (jobs) {
            std::erase_if(*jobs, [&](const ListedJob& job) { return std::ranges::count(ids, job.submitted_as) == 0; });
        }
        return jobs;
    }

    [[nodiscard]] std::vector<Command> cancel_commands(const Words& ids) const override {
        return {{followed_by({"qdel"}, ids)}};
    }

private:
    [[nodiscard]] static std::string describe(const Environment& job, const RunCommand& run) {
        return run({{"qstat", "-j", job("JOB_ID").value_or("0")}}).output;
    }

    [[nodiscard]] static TimeLimit shorter(TimeLimit left, TimeLimit right) {
        return left && right ? std::min(left, right) : std::max(left, right);
    }

    [[nodiscard]] static std::optional<Listing> own_jobs(const RunCommand& run) {
        // Grid Engine itself puts the caller's name in the place of "$user".
        const auto answer = run({{"qstat", "-g", "d", "-s", "prs", "-u", "$user"}});
        Listing jobs;
        for (const auto& row : rows_of(answer.output)) {
            // The id, three columns, the state, two for the time, the queue if it runs, the slots, and any index.
            if (row.size() < 8 || !parse_integer(row[0])) {
                continue;
            }
            const auto& state = row[4];
            const bool has_index = row.size() > 8 && parse_integer(row[row.size() - 2]);
            const auto id = has_index ? row[0] + "." + row.back() : row[0];
            jobs.push_back({.id = id,
                            .submitted_as = row[0],
                            .own_name = id,
                            .state = !contains(state, "q") ? (state[0] == 'd' ? JobState::ending : JobState::running)
                                     : state[0] == 'E'     ? JobState::blocked
                                                           : JobState::queued,
                            .state_name = state});
        }
        return answer.succeeded() ? std::optional(jobs) : std::nullopt;
    }
};

} // namespace

const Scheduler* grid_engine() {
    static const GridEngine scheduler;
    return &scheduler;
}

} // namespace rdv::batch
