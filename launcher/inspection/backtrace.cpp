#include "launcher/inspection/backtrace.h"

#include <algorithm>
#include <csignal>

#include <fmt/core.h>
#include <poll.h>

#include "launcher/inspection/processes.h"
#include "launcher/inspection/stack_text.h"
#include "support/descriptors.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

using namespace std::chrono_literals;

struct Unwinder {
    std::vector<std::string> words;
    std::vector<wire::Thread> (*parse)(std::string_view);
};

/// Both stop after 256 frames.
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
        // With that, every host would try to download symbols while its ranks are stopped.
        if (const std::string_view text = *entry;
            !text.starts_with("DEBUGINFOD_URLS=") && !text.starts_with("LC_ALL=")) {
            entries.emplace_back(text);
        }
    }
    return entries;
}

/// What it prints on stdout and stderr; nothing if it takes too long. Throws std::system_error.
std::optional<std::array<std::string, 2>> run_unwinder(const Unwinder& unwinder) {
    std::array pipes{make_pipe(), make_pipe()};
    const pid_t child = spawn({.words = unwinder.words,
                               .variables = unwinder_environment(),
                               .descriptors = {null_device, pipes[0].writer.get(), pipes[1].writer.get()}});
    pipes[0].writer.reset();
    pipes[1].writer.reset();
    std::array<pollfd, 2> watched{{{pipes[0].reader.get(), POLLIN, 0}, {pipes[1].reader.get(), POLLIN, 0}}};
    std::array<std::string, 2> said;
    std::array<char, 4096> buffer{};
    const auto limit = std::chrono::steady_clock::now() + time_for_a_backtrace;
    while (watched[0].fd >= 0 || watched[1].fd >= 0) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(limit - std::chrono::steady_clock::now());
        if (left <= 0ms || ::poll(watched.data(), watched.size(), static_cast<int>(left.count())) == 0) {
            ::kill(child, SIGKILL);
            await_exit(child);
            return std::nullopt;
        }
        for (std::size_t stream = 0; stream < watched.size(); ++stream) {
            if (auto& pipe = watched.at(stream); pipe.revents != 0) {
                const auto count = ::read(pipe.fd, buffer.data(), buffer.size());
                said.at(stream).append(buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
                pipe.fd = count > 0 ? pipe.fd : -1;
            }
        }
    }
    await_exit(child);
    return said;
}

} // namespace

std::vector<wire::Thread> backtrace_of(const wire::Process& process, bool all_threads) {
    const auto pid = static_cast<pid_t>(process.pid());
    const bool was_stopped = state_of(pid) == "stopped";
    std::string trouble = "its host has neither eu-stack nor gdb on the job's PATH; install elfutils or gdb";
    for (const auto& unwinder : unwinders_for(pid, all_threads)) {
        const auto& name = unwinder.words.front();
        std::optional<std::array<std::string, 2>> said;
        try {
            said = run_unwinder(unwinder);
        } catch (const std::system_error& error) {
            trouble = error.code() == std::errc::no_such_file_or_directory ? trouble : error.what();
            continue;
        }
        if (!said) {
            // The SIGSTOP with which it has attached may still be on its way.
            if (!was_stopped) {
                ::kill(pid, SIGCONT);
            }
            throw std::runtime_error(fmt::format("{} took more than {}", name, format_duration(time_for_a_backtrace)));
        }
        if (auto threads = unwinder.parse(said->front()); !threads.empty()) {
            const auto mappings = parse_mappings(read_proc(pid, "maps"));
            for (auto& thread : threads) {
                locate_frames(thread, mappings);
            }
            std::stable_partition(threads.begin(), threads.end(),
                                  [&](const auto& thread) { return thread.id() == process.pid(); });
            return threads;
        }
        trouble = fmt::format("{} has found no frames: {}", name, utf8_prefix(in_one_line(said->back()), 300));
    }
    throw std::runtime_error(state_of(pid) == "exited" ? "exited" : trouble);
}

} // namespace rdv::launch
