#include "launcher/node/scheduler_signals.h"

#include <csignal>
#include <fstream>

#include "status/cause.h"
#include "status/failure.h"
#include "supervisor/delays.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

/// How long the launcher waits for the job's output file and for its scheduler, where it has to.
constexpr std::chrono::seconds longest_wait{2};

/// Empty for a program that is no script.
std::string text_of_script(const Words& command, const Variables& variables) try {
    constexpr std::size_t most_bytes = 256 << 10;
    std::string text(most_bytes, '\0');
    std::ifstream(command.empty() ? "" : find_program(command.front(), variables)).read(text.data(), std::ssize(text));
    return text.starts_with("#!") ? text : "";
} catch (const CannotStart&) {
    // It has yet to be staged.
    return "";
}

} // namespace

std::vector<int> signals_to_ignore(const Options& options, const Variables& variables) {
    const auto own = batch::own_scheduler(environment).end_signals();
    if (!own.reach_all) {
        return {};
    }
    std::vector<int> signals{own.at_limit, own.at_kill};
    std::erase_if(signals, [&](int signal) {
        return !means_end(signal, [] { return batch::TimeLimit(); }) || signal == SIGTERM ||
               signal == options.policy.warn_signal();
    });
    if (signals.empty()) {
        return {};
    }
    const auto text =
        shell_words(options.command) + options.job_script.text() + text_of_script(options.command, variables);
    const auto is_trapped = [&](int signal) {
        return std::ranges::any_of(split(text, '\n'), [name = signal_name(signal).substr(3)](auto line) {
            return batch::contains(line, "trap") && batch::contains(line, name);
        });
    };
    std::erase_if(signals, is_trapped);
    return signals;
}

SchedulerSignals::SchedulerSignals(EventLoop& loop, Action on_sigterm)
    : loop_(loop), on_sigterm_(std::move(on_sigterm)), worker_(loop) {
    if (scheduler_name(environment).empty()) {
        return;
    }
    const auto run = [](const auto& command) { return batch::run_blocking(command, submit::delay::command_limit); };
    worker_.run([run] { return batch::own_scheduler(environment).preemption(environment, run); },
                [this](std::future<std::optional<batch::Preemption>> answer) {
                    preemption_ = answer.get();
                    if (preemption_ && preemption_->sentinel) {
                        start_sentinel(*preemption_->sentinel);
                    }
                });
}

void SchedulerSignals::start_sentinel(const batch::Command& command) try {
    auto [ours, theirs] = make_socket_pair();
    sentinel_ = spawn({.words = command.words,
                       .variables = batch::plan_of(command, {}).variables,
                       .descriptors = {theirs.get(), theirs.get(), null_device},
                       .detached = true});
    sentinel_socket_ = std::move(ours);
    sentinel_output_.emplace(loop_, duplicate(sentinel_socket_.get()))
        .read([this](std::string_view /*line*/) { on_sigterm_(); }, [] {});
} catch (const std::system_error& error) {
    tell_user(std::string("this job will not notice when a preemption's grace time begins: ") + error.what());
}

SchedulerSignals::~SchedulerSignals() {
    if (sentinel_ != 0) {
        // It ends by itself with its input, so that the scheduler records no failed step.
        end_input_and_await(sentinel_, sentinel_socket_.get(), longest_wait);
    }
}

bool SchedulerSignals::is_summons(int signal, batch::TimeLimit time_left) {
    // Somebody may have lowered the limit since.
    const auto time_left_now = [&] {
        const auto now_left = batch::own_scheduler(environment).time_left(environment, batch::run_briefly);
        return now_left ? now_left : time_left;
    };
    return means_end(signal, [&] { return time_left; }) || means_end(signal, time_left_now);
}

Summons SchedulerSignals::early_summons() {
    const auto* scheduler = &batch::own_scheduler(environment);
    return {.reprieve = {.announced_by = scheduler->name().empty() ? 0 : scheduler->end_signals().at_limit},
            .notice = early_end_notice};
}

Summons SchedulerSignals::summons_by(int signal, bool is_for_steps) {
    const auto* scheduler = &batch::own_scheduler(environment);
    const auto own = scheduler->end_signals();
    Summons summons{{.announced_by = scheduler->name().empty() ? 0 : signal}};
    if (signal == own.at_limit && signal != SIGTERM) {
        summons.reprieve.grace = own.time_after_limit;
        summons.notice = signal_name(signal) + batch::limit_notice;
        return summons;
    }
    // A controller that preempts many jobs may be slow to answer, and must not cost them their time.
    auto unconfirmed = summons;
    if (preemption_) {
        unconfirmed = {{signal, batch::unknown_grace}, is_for_steps, is_for_steps ? preemption_->notice : ""};
    }
    const auto promise = std::make_shared<std::promise<Summons>>();
    const auto answer = promise->get_future().share();
    Worker worker(loop_);
    worker.run(
        [scheduler, promise, found = summons, unconfirmed, files = output_files_,
         asks = preemption_.has_value()]() mutable {
            found.notice = notice_in_files(files, scheduler->name(), identify_job_without_index().scheduler_job);
            if (asks && found.notice.empty()) {
                const auto now = scheduler->preemption(environment, batch::run_briefly);
                found = !now         ? unconfirmed
                        : now->grace ? Summons{{found.reprieve.announced_by, *now->grace}, true, now->notice}
                                     : found;
            }
            promise->set_value(found);
        },
        [](const std::future<void>& /*done*/) {});
    return answer.wait_for(longest_wait) == std::future_status::ready ? answer.get() : unconfirmed;
}

} // namespace rdv::launch
