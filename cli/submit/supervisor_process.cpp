// `rdv supervise`, and how other commands start it.
#include "cli/submit/supervisor_process.h"

#include <csignal>
#include <fstream>

#include <fmt/core.h>

#include "cli/submit/ending.h"
#include "cli/submit/server_file.h"
#include "host/installation.h"
#include "status/submission.h"
#include "supervisor/driver.h"
#include "supervisor/job_script.h"
#include "support/descriptors.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using namespace std::chrono_literals;

/// How long a job outlasts its launcher to withdraw the queued jobs of a group that has ended.
constexpr std::chrono::milliseconds time_to_withdraw = 5s;
constexpr std::uint64_t last_calls_timeout_ms = 1000;
/// A step that starts sooner than this costs the server no further call.
constexpr std::chrono::milliseconds standby_delay = 2s;
/// If a supervisor has not taken over after this long, the turn goes to the next in line.
constexpr std::chrono::milliseconds time_to_take_over = 10s;

/// It lasts until the process that holds the other end of its stdin has ended.
int supervise(const std::string& group, const std::string& submission, Supervisor::Turn turn,
              std::uint64_t in_place_of) {
    // A scheduler sends these to every process of a job to warn it.
    for (const int signal : {SIGHUP, SIGUSR1, SIGUSR2, SIGURG, SIGXCPU, SIGALRM}) {
        std::signal(signal, SIG_IGN);
    }
    // Starting a server is the launcher's business.
    ::setenv("RDV_AUTOSTART", "0", 1);
    BlockingClient client(cli::ServerOptions().uri(), 0);
    Driver driver(client, group, submission, turn);
    driver.take_over_from(in_place_of);
    bool is_leaving = false;
    const auto leave = [&] {
        if (!std::exchange(is_leaving, true)) {
            client.interrupt();
        }
    };
    Channel parent(client.loop(), Descriptor(::dup(STDIN_FILENO)));
    parent.when_readable(leave);
    const SignalWatch signals(client.loop(), {SIGTERM, SIGINT}, [&](int) { leave(); });

    for (std::string last_complaint; !driver.supervisor().is_done() && !is_leaving;) {
        const auto error = driver.step();
        if (error && error->code() == v1::Error::STOPPED) {
            return 0;
        }
        if (error && std::exchange(last_complaint, error->message()) != error->message()) {
            tell_user(fmt::format("cannot look after the jobs of group {}: {}", in_quotes(group), error->message()));
        }
    }
    if (is_leaving) {
        client.resume();
        client.set_timeout(last_calls_timeout_ms);
        driver.supervisor().leave();
        driver.forget_failures();
        // If this fails, the end stays on record, and jobs that stay queued leave as soon as they start.
        for (const auto end = std::chrono::steady_clock::now() + time_to_withdraw;
             !driver.supervisor().is_done() && driver.failing_for() < brief_failures &&
             std::chrono::steady_clock::now() < end;) {
            if (driver.step()) {
                break;
            }
        }
    }
    return 0;
}

int reside(const std::string& group, const std::string& submission) {
    using Clock = std::chrono::steady_clock;
    for (char byte = 0; ::read(STDIN_FILENO, &byte, 1) > 0;) {
    }
    ::setenv("RDV_AUTOSTART", "0", 1);
    BlockingClient client(cli::ServerOptions().uri(), delay::longest_sleep.count());
    // The file is made only if there is something to say.
    const auto tell = [file = job_name(group) + supervisors_suffix](const std::string& text) {
        std::ofstream(file, std::ios::app) << "rdv: " << printable(text) << "\n";
    };
    Driver driver(client, group, submission, Supervisor::Turn::preferred, delay::command_limit, tell);
    const auto& supervisor = driver.supervisor();
    const auto& view = supervisor.view();
    ServerRevival revival;
    auto last_sign = Clock::now();
    // It stays while jobs may be queued, since those that were requeued come long after their group has ended.
    while (!supervisor.is_done() ||
           !(supervisor.is_closed() || view.submission.withdrawn() || view.submission.scheduler().empty())) {
        const auto error = driver.step();
        if (error && error->code() != v1::Error::TIMED_OUT && error->code() != v1::Error::STORAGE) {
            return 0;
        }
        const auto now = Clock::now();
        const auto& jobs = supervisor.last_listing();
        last_sign =
            (jobs && jobs->listed() > 0) || (!has_ended(view.group) && jobs_present(view.group) > 0) ? now : last_sign;
        if (driver.server_away_for() > delay::stay_without_server || now - last_sign > delay::stay_without_jobs ||
            (error && view.submission.ended_ms() != 0)) {
            return 0;
        }
        try {
            if (error) {
                revival.try_for(driver);
            }
        } catch (const std::runtime_error& failure) {
            tell(failure.what());
        }
    }
    return 0;
}

/// Starts `rdv supervise`. Its stdin is a socket, whose other end this returns.
std::pair<pid_t, Descriptor> start_supervisor(const Words& arguments, const std::optional<std::string>& uri,
                                              int errors) {
    auto [ours, theirs] = make_socket_pair();
    // On the command line the URI would show its secret to other users.
    const auto variables = uri ? std::optional(with_variables(environ, {{"RDV_URI", *uri}})) : std::nullopt;
    // A job may get its turn days after its start, when rdv has been installed anew.
    const auto program = exists(own_program()) ? own_program() : "/proc/self/exe";
    return {spawn({.words = batch::followed_by({program, "supervise"}, arguments),
                   .variables = variables,
                   .descriptors = {theirs.get(), null_device, errors},
                   .detached = true}),
            std::move(ours)};
}

} // namespace

SupervisorProcess::SupervisorProcess(const Words& arguments, const std::optional<std::string>& uri, int errors) {
    std::tie(pid_, socket_) = start_supervisor(arguments, uri, errors);
}

SupervisorProcess::~SupervisorProcess() {
    end_input_and_await(pid_, socket_.get(), time_to_withdraw);
}

PlaceInLine::PlaceInLine(EventLoop& loop, ServerLink& server, const v1::Supervise& request,
                         std::chrono::milliseconds delay, OnTurn on_turn)
    : timer_(loop) {
    v1::Request call;
    *call.mutable_supervise() = request;
    const auto on_reply = [this, on_turn = std::move(on_turn)](const v1::Reply& reply) {
        timer_.start(time_to_take_over, [this] { lease_.reset(); });
        on_turn(reply.submission(), lease_->id());
    };
    timer_.start(delay, [this, &server, call, on_reply] { lease_.emplace(server).send(call, on_reply); });
}

JobsSupervisor::JobsSupervisor(std::string group) : group_(std::move(group)), errors_(duplicate(STDERR_FILENO)) {
    ::getrlimit(RLIMIT_NOFILE, &descriptor_limit_);
}

std::unique_ptr<PlaceInLine> JobsSupervisor::wait_in_line(EventLoop& loop, ServerLink& server) {
    v1::Supervise request;
    request.set_group(group_);
    request.set_id(submission_);
    return std::make_unique<PlaceInLine>(loop, server, request, 0ms,
                                         [this](const v1::Submission&, std::uint64_t lease) { start(lease); });
}

void JobsSupervisor::start(std::uint64_t in_place_of) try {
    if (!process_) {
        process_.emplace(Words{"--in-place-of", std::to_string(in_place_of), "--", group_, submission_}, std::nullopt,
                         errors_.get());
        ::prlimit(process_->pid(), RLIMIT_NOFILE, &descriptor_limit_, nullptr);
    }
} catch (const std::system_error& error) {
    tell_user(fmt::format("this job cannot help to replace lost jobs: {}", error.what()));
}

void leave_resident_supervisor(const Recipe& recipe) try {
    static const auto kept_open =
        start_supervisor({"--resident", "--", recipe.group(), recipe.submission()}, recipe.uri_file(), null_device);
} catch (const std::system_error& error) {
    tell_user(fmt::format("only the group's jobs will look after it: {}", error.what()));
}

StandbySupervisor::StandbySupervisor(EventLoop& loop, ServerLink& server, const std::string& uri,
                                     const std::string& group) {
    v1::Supervise request;
    request.set_group(group);
    place_.emplace(loop, server, request, standby_delay, [this, uri, group](const v1::Submission& submission, auto) {
        try {
            if (!submission.scheduler().empty() && submission.ended_ms() == 0) {
                process_.emplace(Words{"--preferred", "--", group, submission.id()}, uri, STDERR_FILENO);
            }
        } catch (const std::system_error& error) {
            tell_user(fmt::format("cannot look after the jobs of group {}: {}", in_quotes(group), error.what()));
        }
    });
}

} // namespace rdv::submit

void rdv::cli::add_supervise_command(CommandLine& rdv) {
    auto& command = rdv.subcommand("supervise", "");
    struct Arguments {
        std::string group, submission, in_place_of = "0";
        bool is_preferred = false, is_resident = false;
    };
    const auto given = std::make_shared<Arguments>();
    command.flag("--preferred", given->is_preferred, "Take the turn from the jobs' supervisors");
    command.flag("--resident", given->is_resident, "Begin when stdin ends, and stay for as long as the submission");
    command.option("--in-place-of", "LEASE", given->in_place_of, "Take the turn from this lease");
    command.option("GROUP", "", given->group, "The group", CommandLine::Need::required);
    command.option("SUBMISSION", "", given->submission, "Its submission's id", CommandLine::Need::required);
    command.action([given] {
        if (given->is_resident) {
            return submit::reside(given->group, given->submission);
        }
        using Turn = submit::Supervisor::Turn;
        return submit::supervise(given->group, given->submission, given->is_preferred ? Turn::preferred : Turn::awaited,
                                 std::stoull(given->in_place_of));
    });
}
