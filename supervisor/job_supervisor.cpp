// `rdv supervise`, and how a job starts it.
#include "supervisor/job_supervisor.h"

#include <csignal>
#include <ctime>

#include <fmt/core.h>
#include <poll.h>

#include "cli/command.h"
#include "host/installation.h"
#include "supervisor/supervisor.h"
#include "support/descriptors.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds time_to_clear_up = 5s;
constexpr std::uint64_t last_calls_timeout_ms = 1000;
constexpr std::chrono::milliseconds shortest_standby_pause = 1s;
/// Keeps the rate of all jobs' bids for the lead the same in a group of any size.
constexpr std::chrono::milliseconds standby_pause_for_each_job = 100ms;

/// The supervisor of one job, which lasts until its launcher has ended.
class SupervisorInJob {
public:
    SupervisorInJob(const std::string& uri, std::string group, std::string submission)
        : client_(uri, 0), registry_(client_), group_(std::move(group)), submission_(std::move(submission)),
          launcher_(client_.loop(), Descriptor(::dup(STDIN_FILENO))),
          signals_(client_.loop(), {SIGTERM, SIGINT}, [this](int) { stop(); }) {
        launcher_.when_readable([this] { stop(); });
    }

    void run() {
        while (!is_stopping_ && (!supervisor_ || supervisor_->can_lead())) {
            try {
                take_turn();
            } catch (const std::runtime_error& error) {
                if (!is_stopping_) {
                    complain(error);
                    client_.pause(time_to_clear_up);
                }
            }
        }
        try {
            client_.resume();
            client_.set_timeout(last_calls_timeout_ms);
            clear_up();
        } catch (const std::runtime_error&) {
            // Jobs that stay queued leave as soon as they start.
            return;
        }
    }

private:
    void stop() {
        if (!std::exchange(is_stopping_, true)) {
            client_.interrupt();
        }
    }

    void complain(const std::exception& error) {
        if (std::exchange(last_complaint_, error.what()) != error.what()) {
            tell_user(fmt::format("cannot look after the jobs of group {}: {}", in_quotes(group_), error.what()));
        }
    }

    /// Nothing until `rdv submit` has made its record, which a quick job may be ahead of.
    Supervisor* supervisor() {
        if (!supervisor_) {
            auto recipe = registry_.recipe(group_);
            auto submission = registry_.recorded(group_);
            if (recipe && submission && submission->id == submission_) {
                registry_.note_start(group_, submission_);
                standby_pause_ += standby_pause_for_each_job * recipe->jobs();
                supervisor_ = std::make_unique<Supervisor>(client_, std::move(*recipe), std::move(*submission));
            }
        }
        return supervisor_.get();
    }

    void take_turn() {
        if (supervisor() == nullptr || !supervisor_->leads()) {
            client_.pause(supervisor_ && !supervisor_->can_lead() ? 0ms : standby_pause_);
            return;
        }
        const auto status = cli::expect_success(client_.status(group_)).status();
        // Until this job has come, the name may be another group's.
        if (!status.groups().empty() && is_part_of(submission_, status.groups(0))) {
            if (const auto why = supervisor_->tend(status.groups(0), status.now_ms())) {
                registry_.cancel(group_, submission_, *why);
            }
        }
        client_.changes_after(status.revision(), supervisor_->idle_ms());
        client_.pause(shortest_standby_pause);
    }

    /// Resigning comes before the look, so that of jobs that leave together one sees the group's end.
    void clear_up() {
        if (supervisor() == nullptr || !supervisor_->leads()) {
            return;
        }
        supervisor_->resign();
        if (const auto group = registry_.newest_group(group_);
            group && has_ended(*group) && is_part_of(submission_, *group)) {
            supervisor_->clear_up_after(*group);
        }
    }

    cli::Client client_;
    Registry registry_;
    std::string group_;
    std::string submission_;
    Channel launcher_;
    SignalWatch signals_;
    std::unique_ptr<Supervisor> supervisor_;
    std::chrono::milliseconds standby_pause_ = shortest_standby_pause;
    bool is_stopping_ = false;
    std::string last_complaint_;
};

int supervise(const std::string& group) {
    // A scheduler sends these to every process of a job to warn it.
    for (const int signal : {SIGHUP, SIGUSR1, SIGUSR2, SIGURG, SIGXCPU, SIGALRM}) {
        std::signal(signal, SIG_IGN);
    }
    // Starting a server is the launcher's business.
    ::setenv("RDV_AUTOSTART", "0", 1);
    SupervisorInJob(cli::ServerOptions().uri(), group, environment("RDV_SUBMISSION").value_or("")).run();
    return 0;
}

} // namespace

JobSupervisor::JobSupervisor(const std::string& group) {
    if (!environment("RDV_SUPERVISE")) {
        return;
    }
    // A rank or a script may run groups of its own.
    ::unsetenv("RDV_SUPERVISE");
    try {
        auto [ours, theirs] = make_socket_pair();
        pid_ = spawn({.words = {own_program(), "supervise", "--", group},
                      .descriptors = {theirs.get(), null_device, STDERR_FILENO},
                      .detached = true});
        socket_ = std::move(ours);
    } catch (const std::system_error& error) {
        tell_user(fmt::format("this job cannot help to replace lost jobs: {}", error.what()));
    }
}

JobSupervisor::~JobSupervisor() {
    if (!socket_) {
        return;
    }
    ::shutdown(socket_.get(), SHUT_WR);
    pollfd ended{.fd = socket_.get(), .events = POLLIN};
    if (::poll(&ended, 1, static_cast<int>(time_to_clear_up.count())) != 1) {
        ::kill(-pid_, SIGKILL);
    }
    await_exit(pid_);
}

void end_before_time_limit(std::optional<std::chrono::milliseconds> time_left, std::chrono::milliseconds early_end) {
    if (!time_left || early_end.count() == 0 || *time_left <= early_end) {
        return;
    }
    const auto delay = *time_left - early_end;
    const auto seconds = std::chrono::floor<std::chrono::seconds>(delay);
    const itimerspec once{.it_value = {seconds.count(), std::chrono::nanoseconds(delay - seconds).count()}};
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGTERM;
    timer_t timer{};
    if (::timer_create(CLOCK_BOOTTIME, &event, &timer) != 0 || ::timer_settime(timer, 0, &once, nullptr) != 0) {
        throw_errno("cannot set a timer for --grace");
    }
}

} // namespace rdv::submit

void rdv::cli::add_supervise_command(CommandLine& rdv) {
    auto& command = rdv.subcommand("supervise", "");
    const auto group = std::make_shared<std::string>();
    command.option("GROUP", "", *group, "The group", CommandLine::Need::required);
    command.action([group] { return submit::supervise(*group); });
}
