#include "launcher/inspection/backtrace.h"

#include <algorithm>
#include <csignal>

#include <fmt/core.h>

#include "launcher/inspection/processes.h"
#include "launcher/inspection/stack_text.h"
#include "support/subprocess.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

struct Unwinder {
    std::vector<std::string> words;
    std::vector<wire::Thread> (*parse)(std::string_view);
};

/// The programs to try, in order. Both stop after 256 frames.
std::array<Unwinder, 2> unwinders_for(pid_t pid, bool all_threads) {
    const auto number = std::to_string(pid);
    Unwinder elfutils{{"eu-stack", "-s", "-i", "-p", number}, parse_eu_stack};
    if (!all_threads) {
        elfutils.words.emplace_back("-1");
    }
    const Unwinder gdb{{"gdb", "-nx", "-batch", "-iex", "set auto-load python-scripts off", "-iex",
                        "set print frame-arguments none", "-iex", "set print entry-values no", "-p", number, "-ex",
                        fmt::format("thread apply {} backtrace 256", all_threads ? "all -ascending" : "1")},
                       parse_gdb_backtrace};
    return {elfutils, gdb};
}

std::vector<std::string> unwinder_environment() {
    std::vector<std::string> entries{"LC_ALL=C"};
    for (char** entry = environ; *entry != nullptr; ++entry) {
        // With DEBUGINFOD_URLS set, every host would try to download symbols while its ranks are stopped.
        if (const std::string_view text = *entry;
            !text.starts_with("DEBUGINFOD_URLS=") && !text.starts_with("LC_ALL=")) {
            entries.emplace_back(text);
        }
    }
    return entries;
}

} // namespace

std::vector<wire::Thread> backtrace_of(const wire::Process& process, bool all_threads) {
    const auto pid = static_cast<pid_t>(process.pid());
    const bool was_stopped = state_of(pid) == "stopped";
    std::string why_not = "its host has neither eu-stack nor gdb on the job's PATH; install elfutils or gdb";
    for (const auto& unwinder : unwinders_for(pid, all_threads)) {
        const auto& name = unwinder.words.front();
        SubprocessResult result;
        try {
            result = run_subprocess(
                {.words = unwinder.words, .variables = unwinder_environment(), .time_limit = time_for_a_backtrace});
        } catch (const std::system_error& error) {
            why_not = error.code() == std::errc::no_such_file_or_directory ? why_not : error.what();
            continue;
        }
        if (result.timed_out) {
            // The unwinder attaches with a SIGSTOP, which may still be pending and would leave the rank stopped.
            if (!was_stopped) {
                ::kill(pid, SIGCONT);
            }
            throw std::runtime_error(fmt::format("{} took more than {}", name, format_duration(time_for_a_backtrace)));
        }
        if (auto threads = unwinder.parse(result.output); !threads.empty()) {
            const auto mappings = parse_mappings(read_proc(pid, "maps"));
            for (auto& thread : threads) {
                locate_frames(thread, mappings);
            }
            std::stable_partition(threads.begin(), threads.end(),
                                  [&](const auto& thread) { return thread.id() == process.pid(); });
            return threads;
        }
        why_not = fmt::format("{} has found no frames: {}", name, utf8_prefix(in_one_line(result.errors), 300));
    }
    throw std::runtime_error(state_of(pid) == "exited" ? "exited" : why_not);
}

} // namespace rdv::launch
