#include "cli/doctor/trial_runner.h"

#include <algorithm>
#include <csignal>

#include <unistd.h>

#include "launcher/process/program.h"
#include "support/subprocess.h"
#include "support/text.h"

namespace rdv::doctor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto child_poll_interval = 10ms;
/// A launcher needs this time to end its ranks. They are in process groups of their own, so a signal to the launcher's
/// group misses them.
constexpr auto termination_grace = 5s;
constexpr std::size_t most_output = 65536;

fs::path make_folder(const fs::path& parent) {
    auto path = fs::absolute(parent / "rdv-doctor-XXXXXX").string();
    if (::mkdtemp(path.data()) == nullptr) {
        throw_errno("cannot make a folder like " + in_quotes(path) +
                    "; set TMPDIR, or with --jobs go to another folder");
    }
    return path;
}

} // namespace

/// A running program. Destroying this object also ends the processes that the program has left behind.
class TrialRunner::Child {
public:
    Child(Command command, const fs::path& folder) : process_(plan_for(std::move(command), folder)) {}
    ~Child() { process_.terminate(termination_grace); }

    /// Nothing while it runs.
    [[nodiscard]] std::optional<bool> succeeded() const {
        return process_.has_ended() ? std::optional(process_.result().succeeded()) : std::nullopt;
    }
    [[nodiscard]] std::string output() const { return process_.result().output.substr(0, most_output); }

private:
    static SubprocessPlan plan_for(Command command, const fs::path& folder) {
        command.words.front() = fs::absolute(launch::find_program(command.words.front(), command.variables));
        return {.words = std::move(command.words),
                .variables = launch::assignments(command.variables),
                .folder = folder,
                .merges_streams = true,
                .detached = true};
    }

    Subprocess process_;
};

TrialRunner::TrialRunner(const fs::path& parent, std::chrono::milliseconds timeout)
    : timeout_(timeout), signals_(loop_, {SIGINT, SIGTERM, SIGHUP}, [this](int) { interrupted_ = true; }),
      folder_(make_folder(parent)) {
    // If SIGCHLD was inherited as ignored, the kernel would discard the children's exit statuses.
    std::signal(SIGCHLD, SIG_DFL);
}

TrialRunner::~TrialRunner() {
    servers_.clear();
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
}

TrialRunner::Child& TrialRunner::start(std::list<Child>& among, const Command& command) {
    return among.emplace_back(command, folder_);
}

void TrialRunner::pause(std::chrono::milliseconds length) {
    Timer timer(loop_);
    timer.start(length, [] {});
    loop_.run_until([&] { return !timer.pending(); });
    if (std::exchange(interrupted_, false)) {
        throw std::runtime_error("interrupted");
    }
}

bool TrialRunner::wait_until(const std::function<bool()>& condition) {
    for (const auto deadline = Clock::now() + timeout_; !condition(); pause(child_poll_interval)) {
        if (Clock::now() >= deadline) {
            return false;
        }
    }
    return true;
}

Outcome TrialRunner::run(const std::vector<Command>& commands) {
    std::list<Child> children;
    try {
        for (const auto& command : commands) {
            start(children, command);
        }
    } catch (const launch::CannotStart& error) {
        return {false, error.what()};
    } catch (const std::system_error& error) {
        return {false, error.what()};
    }
    const auto has_failed = [](const Child& child) { return child.succeeded() == false; };
    const auto has_succeeded = [](const Child& child) { return child.succeeded() == true; };
    if (!wait_until([&] {
            return std::ranges::any_of(children, has_failed) || std::ranges::all_of(children, has_succeeded);
        })) {
        return {false, "no end after " + format_duration(timeout_) + " (see --timeout)\n" + children.front().output()};
    }
    const auto failed = std::ranges::find_if(children, has_failed);
    return failed == children.end() ? Outcome{true, children.front().output()} : Outcome{false, failed->output()};
}

Outcome TrialRunner::serve(const Command& command, const fs::path& file) {
    const auto& server = start(servers_, command);
    wait_until([&] { return fs::exists(file) || server.succeeded().has_value(); });
    return {fs::exists(file), server.output()};
}

} // namespace rdv::doctor
