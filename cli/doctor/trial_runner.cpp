#include "cli/doctor/trial_runner.h"

#include <algorithm>
#include <csignal>
#include <thread>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher/process/program.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::doctor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto between_looks = 10ms;
/// For a launcher to end its ranks, which are in process groups of their own.
constexpr auto time_to_end = 5s;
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

/// Not made by spawn(), which can neither change the folder nor have the child end when the doctor is killed.
class TrialRunner::Child {
public:
    Child(Command command, fs::path log) : log_(std::move(log)) {
        const auto path = fs::absolute(launch::find_program(command.words.front(), command.variables));
        auto entries = launch::assignments(command.variables);
        const auto arguments = exec_array(command.words);
        const auto variables = exec_array(entries);
        const auto folder = log_.parent_path();
        const Descriptor input(::open("/dev/null", O_RDONLY | O_CLOEXEC));
        const Descriptor output(::open(log_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
        if (!input || !output || (pid_ = ::fork()) < 0) {
            throw_errno("cannot start " + in_quotes(path.string()));
        }
        if (pid_ == 0) {
            ::setsid();
            std::signal(SIGPIPE, SIG_DFL);
            std::signal(SIGTERM, SIG_DFL);
            ::prctl(PR_SET_PDEATHSIG, SIGTERM);
            ::dup2(input.get(), STDIN_FILENO);
            ::dup2(output.get(), STDOUT_FILENO);
            ::dup2(output.get(), STDERR_FILENO);
            if (::chdir(folder.c_str()) == 0) {
                ::execve(path.c_str(), arguments.data(), variables.data());
            }
            write_all(STDERR_FILENO, "the program cannot be executed\n");
            std::_Exit(126);
        }
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;

    /// Until it is reaped here, no other process can have its id or its group's.
    ~Child() {
        if (::kill(-pid_, SIGTERM) != 0) {
            ::kill(pid_, SIGTERM);
        }
        for (const auto deadline = Clock::now() + time_to_end; !succeeded().has_value() && Clock::now() < deadline;) {
            std::this_thread::sleep_for(between_looks);
        }
        ::kill(-pid_, SIGKILL);
        await_exit(pid_);
    }

    /// Nothing while it runs.
    [[nodiscard]] std::optional<bool> succeeded() const {
        siginfo_t end{};
        if (::waitid(P_PID, static_cast<id_t>(pid_), &end, WEXITED | WNOHANG | WNOWAIT) != 0) {
            return false;
        }
        return end.si_pid == 0 ? std::nullopt : std::optional(end.si_code == CLD_EXITED && end.si_status == 0);
    }

    [[nodiscard]] std::string output() const { return read_file(log_, most_output).value_or(""); }

private:
    fs::path log_;
    pid_t pid_ = 0;
};

TrialRunner::TrialRunner(const fs::path& parent, std::chrono::milliseconds patience)
    : patience_(patience), signals_(loop_, {SIGINT, SIGTERM, SIGHUP}, [this](int) { interrupted_ = true; }),
      folder_(make_folder(parent)) {
    // Where the caller ignores it, exit statuses would be lost.
    std::signal(SIGCHLD, SIG_DFL);
}

TrialRunner::~TrialRunner() {
    servers_.clear();
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
}

TrialRunner::Child& TrialRunner::start(std::list<Child>& among, const Command& command) {
    return among.emplace_back(command, folder_ / (std::to_string(++started_) + ".log"));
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
    for (const auto deadline = Clock::now() + patience_; !condition(); pause(between_looks)) {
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
    }
    const auto has_failed = [](const Child& child) { return child.succeeded() == false; };
    const auto has_succeeded = [](const Child& child) { return child.succeeded() == true; };
    if (!wait_until([&] {
            return std::ranges::any_of(children, has_failed) || std::ranges::all_of(children, has_succeeded);
        })) {
        return {false, "no end after " + format_duration(patience_) + " (see --timeout)\n" + children.front().output()};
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
