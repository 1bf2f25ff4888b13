#include "launcher/watch/watchdog.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "launcher/files/file_reader.h"
#include "launcher/process/program.h"
#include "status/evidence.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

/// The start and the end of a step wait this long for a file system that does not answer.
constexpr std::chrono::seconds time_for_a_look{5};
constexpr std::chrono::minutes time_for_stacks{5};

} // namespace

Watchdog::Watchdog(const NodeContext& node, const StepSpec& spec, StepLink& link, Ranks& ranks,
                   std::function<bool()> is_busy)
    : node_(node), spec_(spec), link_(link), ranks_(ranks), is_busy_(std::move(is_busy)),
      limit_(static_cast<std::int64_t>(spec.options.stall_ms())), tick_(node.loop), look_limit_(node.loop),
      worker_(node.loop) {}

void Watchdog::prepare(const Action& then) {
    const auto& folder = spec_.apps.at(spec_.app_of(link_.first_rank())).folder;
    for (const auto& pattern : spec_.options.progress()) {
        patterns_.push_back(folder.empty() || pattern.starts_with('~') ? pattern : pattern_in(folder, pattern));
    }
    patterns_.empty() ? then() : look_briefly(then);
}

void Watchdog::look_briefly(const Action& then) {
    const auto once = [then, has_run = std::make_shared<bool>()] {
        if (!std::exchange(*has_run, true)) {
            then();
        }
    };
    look_limit_.start(time_for_a_look, once);
    look(once);
}

void Watchdog::start() {
    // The silence of a script or a remote shell is of interest only where somebody acts on it.
    if (!spec_.is_command() || limit_.count() != 0) {
        tick_.start(clock_.emplace(limit_, std::chrono::steady_clock::now()).interval(), [this] { begin_tick(); });
    }
}

void Watchdog::conclude(const Action& then) {
    ranks_gone_ = true;
    patterns_.empty() || has_progressed_ ? then() : look_briefly(then);
}

void Watchdog::look(const Action& then) {
    std::vector<pid_t> pids;
    for (Rank rank = 0; limit_.count() != 0 && rank < link_.ranks(); ++rank) {
        if (const auto pid = ranks_.state().pid_of(rank); pid != 0 && !ranks_.state().has_exited(rank)) {
            pids.push_back(pid);
        }
    }
    is_looking_ = true;
    worker_.run(
        [patterns = patterns_, pids] {
            return Signs{fingerprint_of_files(patterns), pids.empty() ? ProcessSigns{} : signs_of(pids)};
        },
        [this, then](std::future<Signs> signs) {
            is_looking_ = false;
            take(signs.get());
            then();
        });
}

void Watchdog::take(const Signs& signs) {
    const auto before = std::exchange(last_signs_, signs).value_or(signs);
    const auto& written = signs.processes.bytes_of_mpi_launchers;
    // A script that runs no ranks of an MPI's own launcher may be waiting for a step, which is watched by itself.
    const bool has_script_life =
        spec_.kind == v1::SCRIPT && (!written || written != before.processes.bytes_of_mpi_launchers);
    has_seen_life_ |= signs.files != before.files || signs.processes.is_debugged || has_script_life;
    if (signs.files != before.files && !std::exchange(has_progressed_, true)) {
        v1::ReportStep news;
        news.set_progressed(true);
        link_.report(std::move(news));
    }
}

void Watchdog::begin_tick() {
    tick_.start(clock_->interval(), [this] { begin_tick(); });
    if (is_looking_ || (patterns_.empty() && limit_.count() == 0)) {
        end_tick();
    } else {
        look([this] { end_tick(); });
    }
}

void Watchdog::end_tick() {
    // Ranks may be waiting for a server that has not answered the last report.
    const bool is_server_away = report_.pending() || !node_.server.trouble().empty();
    const bool is_alive = is_busy_() || has_seen_life_ || is_server_away;
    has_seen_life_ = false;
    const auto silence = clock_->tick(std::chrono::steady_clock::now(), is_alive);
    if (!silence || ranks_.state().is_ending()) {
        return;
    }
    v1::ReportStep news;
    news.set_silent_ms(static_cast<std::uint64_t>(silence->count()));
    news.set_ranks_gone(ranks_gone_);
    report_ = link_.report(std::move(news), [this](const v1::Reply& reply) {
        if (limit_.count() != 0 && std::cmp_greater_equal(reply.step().silent_ms(), limit_.count()) &&
            !std::exchange(has_stalled_, true)) {
            take_stacks();
        }
    });
}

void Watchdog::take_stacks() {
    const auto& options = node_.options;
    SubprocessPlan plan{.words = {"/proc/self/exe", "stacks"}, .time_limit = time_for_stacks, .merges_streams = true};
    if (options.policy.held() && !spec_.is_command()) {
        plan.words.push_back(fmt::format("--step={}", number_));
    }
    plan.words.insert(plan.words.end(), {"--", options.group});
    auto variables = without(node_.variables, {"RDV_TIMEOUT"});
    variables["RDV_URI"] = options.uri;
    plan.variables = assignments(variables);
    try {
        stacks_.emplace(node_.loop, plan, [this](const SubprocessResult& result) { fail_step(result.output); });
    } catch (const std::system_error& error) {
        fail_step(error.what());
    }
}

void Watchdog::fail_step(const std::string& stacks) {
    if (ranks_gone_ || is_busy_()) {
        has_seen_life_ = true;
        has_stalled_ = false;
        return;
    }
    const auto& patterns = spec_.options.progress();
    const auto files =
        patterns.empty() ? "" : fmt::format(", and no file that matches {} has changed,", fmt::join(patterns, " or "));
    v1::ReportStep news;
    news.mutable_evidence()->set_stacks(std::string(utf8_prefix(stacks, evidence::stacks_bytes)));
    auto& failure = *news.mutable_failure();
    failure.set_kind(v1::Failure::STALLED);
    failure.set_detail(
        as_detail(fmt::format("it has stalled: no rank has printed{} for {}", files, format_duration(limit_))));
    link_.report(std::move(news));
}

} // namespace rdv::launch
