// LSF. Its commands take an element of an array as "NUMBER[INDEX]", and a job outside one has the index 0.
#include <fmt/core.h>

#include "batch/scheduler.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv::batch {
namespace {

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
        const auto rows = rows_of(run({{"bjobs", "-noheader", "-o", "time_left", id}}).output);
        return rows.size() == 1 && rows[0].size() == 2 && rows[0][1] == "L" ? parse_duration(rows[0][0] + ":00")
                                                                            : std::nullopt;
    }

    [[nodiscard]] bool is_available(const RunCommand& /*run*/) const override { return is_on_path("bsub"); }

    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& /*submitter*/) const override {
        // The limit is [HOURS:]MINUTES.
        const auto limit = value_of({"-W"}, request.options).value_or("");
        return {.throttle = throttle_of_range(value_of(array_option(), request.options)),
                .time_limit = parse_duration(limit + (contains(limit, ":") ? ":00" : "m"))};
    }

    [[nodiscard]] OptionNames array_option() const override { return {"-J"}; }

    [[nodiscard]] std::uint32_t largest_array(const RunCommand& run) const override {
        return count_in(std::string(word_after(run({{"bparams", "-a"}}).output, "MAX_JOB_ARRAY_SIZE =")), 1000);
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
        return lines;
    }

    [[nodiscard]] std::string node_launcher(const JobRequest& /*request*/) const override {
        return R"sh(blaunch -no-shell -z "$(printf '%s %.0s' $LSB_MCPU_HOSTS)")sh";
    }

    [[nodiscard]] std::vector<Command> submit_commands(const JobRequest& request) const override {
        return {{followed_by({"bsub"}, request.options)}};
    }

    [[nodiscard]] Words submitted_ids(std::string_view output) const override {
        const auto id = leading_number(word_after(output, "Job <"));
        return id.empty() ? Words{} : Words{id};
    }

    /// The long listing shows the start of each job's script, which has the tag.
    [[nodiscard]] std::optional<Words> find(const JobRequest& request, const RunCommand& run) const override {
        const auto answer = run({{"bjobs", "-UF"}});
        auto ids = ids_of_records_with(request.tag, answer.output, "Job <");
        for (auto& id : ids) {
            id = leading_number(id);
        }
        return answer.succeeded() || contains(answer.errors, "No unfinished job") ? std::optional(ids) : std::nullopt;
    }

    [[nodiscard]] std::optional<Listing> list(const Words& ids, const RunCommand& run) const override {
        const auto answer = run({followed_by({"bjobs", "-noheader", "-o", "stat jobid jobindex"}, ids)});
        Listing jobs;
        for (const auto& row : rows_of(answer.output)) {
            if (row.size() == 3 && parse_integer(row[1])) {
                const auto& state = row[0];
                jobs.push_back({.id = element(row[1], row[2]),
                                .submitted_as = row[1],
                                .own_name = row[2] == "0" ? row[1] : row[1] + "." + row[2],
                                .state = state == "DONE" || state == "EXIT" ? JobState::ended
                                         : state == "PEND"                  ? JobState::queued
                                         : state == "PSUSP"                 ? JobState::blocked
                                                                            : JobState::running,
                                .state_name = state});
            }
        }
        return answer.succeeded() || (!answer.timed_out && contains(answer.errors, "is not found"))
                   ? std::optional(jobs)
                   : std::nullopt;
    }

    [[nodiscard]] std::vector<Command> cancel_commands(const Words& ids) const override {
        return {{followed_by({"bkill"}, ids)}};
    }

private:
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
