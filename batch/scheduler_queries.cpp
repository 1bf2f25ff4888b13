// The part of scheduler.h that has to ask the scheduler, because no variable tells.
#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <stdexcept>

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include "batch/allocation.h"
#include "batch/job.h"
#include "support/descriptors.h"
#include "support/duration.h"
#include "support/spawn.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv {
namespace {

using Span = std::chrono::milliseconds;
using SteadyClock = std::chrono::steady_clock;

constexpr std::chrono::seconds patience_with_scheduler{5};
constexpr std::size_t longest_answer = 1 << 20;
const auto process_began = SteadyClock::now();

/// Reads to the end of the pipe. Nothing if that takes too long.
std::optional<std::string> read_answer(int pipe) {
    const auto limit = SteadyClock::now() + patience_with_scheduler;
    std::string answer;
    std::array<char, 4096> buffer{};
    while (SteadyClock::now() < limit && answer.size() < longest_answer) {
        pollfd readable{.fd = pipe, .events = POLLIN};
        const auto rest = std::chrono::ceil<Span>(limit - SteadyClock::now());
        if (::poll(&readable, 1, std::max(static_cast<int>(rest.count()), 0)) == 1) {
            const auto count = TEMP_FAILURE_RETRY(::read(pipe, buffer.data(), buffer.size()));
            if (count <= 0) {
                return answer;
            }
            answer.append(buffer.data(), static_cast<std::size_t>(count));
        }
    }
    return std::nullopt;
}

/// The word after the first `label`, up to a blank or a comma.
std::string_view word_after(std::string_view text, std::string_view label) {
    const auto at = text.find(label);
    const auto rest = at == std::string_view::npos ? "" : trim(text.substr(at + label.size()));
    return rest.substr(0, rest.find_first_of(" \t\n,"));
}

std::optional<Span> remainder_of(std::string_view limit, std::string_view used) {
    const auto whole = parse_duration(limit);
    return whole ? std::optional(*whole - parse_duration(used).value_or(Span{})) : std::nullopt;
}

std::optional<Span> remainder_since_writing(std::optional<Span> limit, const std::string& file) {
    std::error_code error;
    const auto began = std::filesystem::last_write_time(file, error);
    if (!limit || error) {
        return std::nullopt;
    }
    return *limit - std::max(std::chrono::ceil<Span>(std::filesystem::file_time_type::clock::now() - began), Span{});
}

std::string describe_slurm_job(const Environment& variable, const SchedulerQuery& ask) {
    // One element has the array's own id, which stands for them all.
    const auto array = variable("SLURM_ARRAY_JOB_ID");
    const auto index = variable("SLURM_ARRAY_TASK_ID");
    const auto id = array && index ? *array + "_" + *index : variable("SLURM_JOB_ID").value_or("");
    return id.empty() ? "" : ask({"scontrol", "show", "job", id});
}

std::optional<Span> slurm_time_left(const Environment& variable, const SchedulerQuery& ask) {
    if (const auto end = parse_integer(variable("SLURM_JOB_END_TIME").value_or("")); end > 0 && end < UINT32_MAX) {
        const auto now = std::chrono::floor<Span>(std::chrono::system_clock::now().time_since_epoch());
        return std::chrono::seconds(end.value_or(0)) - now;
    }
    const auto job = describe_slurm_job(variable, ask);
    return remainder_of(word_after(job, " TimeLimit="), word_after(job, " RunTime="));
}

std::optional<Span> grid_engine_time_left(const Environment& variable, const SchedulerQuery& ask) {
    const auto job = ask({"qstat", "-j", variable("JOB_ID").value_or("0")});
    auto requests = std::string_view(job).substr(std::min(job.find("hard resource_list:"), job.size()));
    requests = requests.substr(0, requests.find('\n'));
    std::vector limits{parse_duration(word_after(requests, "h_rt=")), parse_duration(word_after(requests, "s_rt="))};
    if (const auto name = variable("QUEUE"); name && !job.empty()) {
        const auto queue = ask({"qconf", "-sq", *name});
        limits.push_back(parse_duration(word_after(queue, "\nh_rt ")));
        limits.push_back(parse_duration(word_after(queue, "\ns_rt ")));
    }
    std::erase(limits, std::nullopt);
    // The execution daemon writes this file as it starts the job.
    return remainder_since_writing(limits.empty() ? std::nullopt : std::ranges::min(limits),
                                   variable("SGE_JOB_SPOOL_DIR").value_or("") + "/config");
}

std::optional<Span> lsf_time_left(const Environment& variable, const SchedulerQuery& ask) {
    const auto index = variable("LSB_JOBINDEX").value_or("0");
    const auto id = variable("LSB_JOBID").value_or("") + (index == "0" ? "" : "[" + index + "]");
    // "HOURS:MINUTES L" for a run limit; other letters mark estimates.
    const auto answer = ask({"bjobs", "-noheader", "-o", "time_left", id});
    const auto words = split(trim(answer), ' ');
    return words.size() == 2 && words[1] == "L" ? parse_duration(std::string(words[0]) + ":00") : std::nullopt;
}

std::optional<Span> scheduled_time_left(const Environment& variable, const SchedulerQuery& ask) {
    const auto scheduler = scheduler_name(variable);
    if (scheduler == "slurm") {
        return slurm_time_left(variable, ask);
    }
    if (scheduler == "sge") {
        return grid_engine_time_left(variable, ask);
    }
    if (scheduler == "lsf") {
        return lsf_time_left(variable, ask);
    }
    if (const auto id = variable("PBS_JOBID"); id && (scheduler == "pbs" || scheduler == "torque")) {
        const auto job = ask({"qstat", "-f", *id});
        return remainder_of(word_after(job, "Resource_List.walltime ="), word_after(job, "resources_used.walltime ="));
    }
    if (scheduler == "htcondor") {
        // The job's ad was written as the job started.
        const auto ad = variable("_CONDOR_JOB_AD");
        const auto limit = parse_duration(attributes_in(ad)("AllowedExecuteDuration").value_or(""));
        return remainder_since_writing(limit, ad.value_or(""));
    }
    // Without a limit Flux prints 2^32-1, which is too long to be a duration.
    return scheduler == "flux" ? parse_duration(ask({"flux", "job", "timeleft"})) : std::nullopt;
}

} // namespace

std::string ask_scheduler(const std::vector<std::string>& command) {
    try {
        auto [reading, writing] = make_pipe();
        const auto child =
            spawn({.words = command, .descriptors = {null_device, writing.get(), null_device}, .detached = true});
        writing.reset();
        const auto answer = read_answer(reading.get());
        if (!answer) {
            ::kill(-child, SIGKILL);
        }
        await_exit(child);
        return answer.value_or("");
    } catch (const std::system_error&) {
        return "";
    }
}

std::optional<std::chrono::milliseconds> time_left(const Environment& variable, const SchedulerQuery& ask) {
    if (const auto text = variable("RDV_TIME_LEFT")) {
        const auto given = parse_duration(*text);
        if (!given) {
            throw std::invalid_argument(why_no_duration("RDV_TIME_LEFT", *text));
        }
        return *given - std::chrono::floor<Span>(SteadyClock::now() - process_began);
    }
    // Slurm puts the end of a job without a limit a year ahead.
    const auto left = scheduled_time_left(variable, ask);
    return left < std::chrono::days(364) ? left : std::nullopt;
}

std::optional<std::chrono::milliseconds> time_left() {
    static const auto first_answer = time_left(environment, ask_scheduler);
    static const auto answered = SteadyClock::now();
    if (!first_answer) {
        return std::nullopt;
    }
    return std::max(*first_answer - std::chrono::floor<Span>(SteadyClock::now() - answered), Span{1});
}

std::optional<std::string> why_array_cannot_gather(std::uint32_t least_jobs, std::uint32_t most_jobs,
                                                   const Environment& variable, const SchedulerQuery& ask) {
    const auto number = [&](const char* name) { return parse_integer(variable(name).value_or("")).value_or(0); };
    const auto scheduler = scheduler_name(variable);
    const bool is_slurm = scheduler == "slurm";
    const auto step = std::max<std::int64_t>(number("SGE_TASK_STEPSIZE"), 1);
    const auto elements =
        is_slurm ? number("SLURM_ARRAY_TASK_COUNT") : (number("SGE_TASK_LAST") - number("SGE_TASK_FIRST")) / step + 1;
    // An array of another size shares the group with other jobs, or feeds several groups. `rdv submit` checks its own.
    if ((!is_slurm && scheduler != "sge") || least_jobs < 2 || elements < least_jobs || elements > most_jobs ||
        variable("RDV_ARRAY_OFFSET")) {
        return std::nullopt;
    }
    const auto job =
        is_slurm ? describe_slurm_job(variable, ask) : ask({"qstat", "-j", variable("JOB_ID").value_or("0")});
    const auto at_once =
        parse_integer(word_after(job, is_slurm ? " ArrayTaskThrottle=" : "\nmaximum concurrency:")).value_or(0);
    if (at_once == 0 || at_once >= least_jobs) {
        return std::nullopt;
    }
    return fmt::format("the group needs {} jobs at once, but this array may run only {}; submit it without {}{}",
                       least_jobs, at_once, is_slurm ? "%" : "-tc ", at_once);
}

std::optional<std::string> why_array_cannot_gather(std::uint32_t least_jobs, std::uint32_t most_jobs) {
    return why_array_cannot_gather(least_jobs, most_jobs, environment, ask_scheduler);
}

} // namespace rdv
