#include "launcher/launcher.h"

#include <csignal>
#include <cstring>

#include <fmt/core.h>
#include <unistd.h>

#include "launcher/cards.h"
#include "launcher/failure.h"
#include "launcher/files/staging.h"
#include "launcher/output/output.h"
#include "launcher/pmi/pmi_service.h"
#include "launcher/pmix/pmix_service.h"
#include "launcher/process/program.h"
#include "launcher/process/scratch.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

/// How long a job that is done waits for an absent server, which would otherwise take it for dead.
constexpr auto patience_after_success = 60s;
constexpr auto patience_after_failure = 1s;
/// For the server to take the last lines of a job that has succeeded.
constexpr auto patience_with_capture = 10s;
/// Lets a failed rank's last words reach the server before `rdv logs` is told that the group has ended.
constexpr auto time_for_last_words = 150ms;

std::vector<fs::path> temporary_paths(const Scratch& scratch, const StageWriter& writer) {
    auto paths = writer.draft_paths();
    paths.insert(paths.end(), {scratch.files, scratch.shared_memory});
    return paths;
}

std::vector<int> forwarded_signals() {
    std::vector<int> signals{SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};
    // Under nohup it stays ignored.
    if (struct sigaction current{}; ::sigaction(SIGHUP, nullptr, &current) == 0 && current.sa_handler != SIG_IGN) {
        signals.push_back(SIGHUP);
    }
    return signals;
}

v1::Request join_request(const Options& options) {
    v1::Request request;
    request.set_timeout_ms(options.timeout_ms);
    request.set_report_progress(true);
    auto& join = *request.mutable_join_group();
    join.set_name(options.group);
    join.set_jobs(options.jobs);
    join.set_min_jobs(options.min_jobs);
    join.set_last_call_ms(options.last_call_ms);
    *join.mutable_job() = describe_job(options.ranks);
    join.mutable_job()->set_mpi("rdv run");
    return request;
}

/// Everything that does not depend on the seal is done in the constructor, before the wait.
class Launcher {
public:
    Launcher(const Options& options, Variables variables, std::string checked_program)
        : options_(options), variables_(std::move(variables)), checked_program_(std::move(checked_program)),
          stage_writer_(options.stage, "." + scratch_.name),
          keeper_(options.command, temporary_paths(scratch_, stage_writer_)),
          signals_(loop_, forwarded_signals(), [this](int signal) { handle_signal(signal); }),
          pmix_server_(loop_, scratch_.make()), link_(loop_, options.uri), session_(link_, program_label()),
          leave_timer_(loop_) {
        raise_descriptor_limit();
    }

    int run() {
        std::optional<v1::Reply> reply;
        session_.send(join_request(options_), [&reply](const v1::Reply& answer) { reply = answer; });
        loop_.run_until([&] { return reply || ending_signal_ != 0; });
        const int status = reply && reply->has_seat() ? run_as_member(reply->seat()) : give_up(reply);
        session_.close();
        link_.drain();
        return status;
    }

private:
    [[nodiscard]] std::string program_label() const {
        return printable(fs::path(options_.command.front()).filename().string());
    }

    [[nodiscard]] int give_up(const std::optional<v1::Reply>& reply) const {
        if (!reply) {
            const auto reason = "stopped waiting because of " + describe_signal(ending_signal_);
            tell_user(reason);
            return exit_status_of(reason);
        }
        // With a range of sizes, coming too late is an expected outcome.
        const bool surplus =
            options_.min_jobs != 0 && options_.min_jobs < options_.jobs &&
            (reply->error().code() == v1::Error::GROUP_FULL || reply->error().code() == v1::Error::GROUP_ENDED);
        tell_user(reply->error().message() + (surplus ? "; this job is not needed, and leaves" : ""));
        return surplus ? 0 : 1;
    }

    int run_as_member(const v1::Seat& seat) {
        auto& group = group_.emplace(session_, seat, [this] { handle_failure(); });
        group.server_address = link_.server_address();
        try {
            if (const auto cards = exchange_cards(group)) {
                prepare_and_start(group, *cards);
            }
        } catch (const std::exception& error) {
            group.fail(error.what());
        }
        if (ranks_) {
            loop_.run_until([this] { return ranks_->gone(); });
        }
        return finish(group);
    }

    std::optional<Cards> exchange_cards(Group& group) {
        group.gather("cards", own_card(options_, variables_, group).SerializeAsString(),
                     [this](Group::Entries entries) { card_entries_ = std::move(entries); });
        loop_.run_until([&] { return !card_entries_.empty() || group.failure(); });
        return group.failure() ? std::nullopt : std::optional(read_cards(std::exchange(card_entries_, {})));
    }

    void prepare_and_start(Group& group, const Cards& cards) {
        auto setting = job_setting(options_, variables_, group, cards);
        setting.shared_memory = scratch_.shared_memory;
        if (!options_.stage.empty() && group.layout().jobs() > 1) {
            const auto& staging = staging_.emplace(group, options_.stage, stage_writer_);
            loop_.run_until([&] { return staging.done() || group.failure(); });
        }
        if (group.failure()) {
            return;
        }
        const bool checked = !checked_program_.empty() && setting.inherited == variables_;
        const auto path = checked ? checked_program_ : find_program(options_.command.front(), setting.inherited);
        // Open MPI 4 dies in MPI_Finalize if a communicator across groups is left; the library prevents that.
        if (connects_with_open_mpi(path) && fs::exists(options_.client_library)) {
            preload(setting.inherited, options_.client_library);
        }
        start_ranks(group, setting, path, describe_world(group.layout(), cards));
    }

    void start_ranks(Group& group, const JobSetting& setting, const std::string& path, wire::World world) {
        auto& ranks = ranks_.emplace(loop_, keeper_, group, program_label());
        auto& pmi = pmi_.emplace(loop_, group, ranks);
        pmix_.emplace(group, ranks, pmix_server_, std::move(world), options_.timeout_ms);
        auto& output =
            output_.emplace(loop_, options_.label, options_.capture ? &capture_.emplace(loop_, group) : nullptr);
        for (const auto& segment : mpich_segments(group.id(), group.job())) {
            keeper_.remove_at_end(segment);
        }
        // The PMIx library must know all local ranks before the first enters a fence.
        std::vector<Variables> pmix_variables;
        for (Rank rank = 0; rank < group.ranks(); ++rank) {
            pmix_variables.push_back(PmixServer::add_rank(group.id(), group.first_rank() + rank));
        }
        for (Rank rank = 0; rank < group.ranks(); ++rank) {
            auto [out, err] = output.add_rank(group.first_rank() + rank);
            ranks.start(rank, path, rank_environment(setting, rank, pmix_variables[rank]),
                        {std::move(out), std::move(err), pmi.connect(rank)});
        }
        output.start();
    }

    int finish(Group& group) {
        if (group.failure()) {
            wait_for([&] { return group.has_left(); }, patience_after_failure);
            tell_user(group.failure().value_or(""));
        }
        const bool told = group.failure().has_value();
        drain_output(group);
        group.leave();
        if (!told && !wait_for([&] { return group.has_left(); }, patience_after_success)) {
            tell_user("could not tell the server that this job has finished");
        }
        if (!told && group.failure()) {
            tell_user(group.failure().value_or(""));
        }
        return group.failure() ? exit_status_of(group.failure().value_or("")) : 0;
    }

    void drain_output(Group& group) {
        if (!output_ || !output_->started()) {
            return;
        }
        output_->finish();
        // A reader may take as long as it likes, unless the launcher has been told to end.
        loop_.run_until([this] { return output_->finished() || ending_signal_ != 0; });
        wait_for([this] { return output_->finished(); }, patience_after_failure);
        if (output_->error() != 0) {
            group.fail(fmt::format("output was lost on {}: {}", host_name(), std::strerror(output_->error())));
        }
        if (capture_) {
            capture_->hurry();
            wait_for([this] { return capture_->delivered(); },
                     group.failure() ? patience_after_failure : patience_with_capture);
        }
    }

    bool wait_for(const std::function<bool()>& condition, std::chrono::milliseconds patience) {
        bool expired = false;
        Timer limit(loop_);
        limit.start(patience, [&expired] { expired = true; });
        const int signals_before = ending_signal_count_;
        loop_.run_until([&] { return expired || condition() || ending_signal_count_ != signals_before; });
        return condition();
    }

    void handle_failure() {
        if (ranks_) {
            ranks_->end_all();
        }
        if (capture_) {
            capture_->hurry();
        }
        leave_timer_.start(capture_ ? time_for_last_words : 0ms, [this] {
            if (group_) {
                group_->leave();
            }
        });
    }

    void handle_signal(int signal) {
        const bool ends = signal == SIGINT || signal == SIGTERM || signal == SIGQUIT || signal == SIGHUP;
        const bool insists = signal == SIGINT && ending_signal_ == SIGINT;
        if (ends) {
            ending_signal_ = signal;
            ++ending_signal_count_;
        }
        if (ranks_) {
            ranks_->signal_all(signal == SIGTSTP ? SIGSTOP : signal);
        }
        if (group_ && (insists || (ends && !ranks_))) {
            group_->fail(fmt::format("the job on {} was ended by {}", host_name(), describe_signal(signal)));
        }
        if (signal == SIGTSTP) {
            (void)std::raise(SIGSTOP);
        }
    }

    const Options& options_;
    Variables variables_;
    /// Empty if it cannot be checked until files or variables have come from the first job.
    std::string checked_program_;
    Scratch scratch_;
    StageWriter stage_writer_;
    Keeper keeper_;
    EventLoop loop_;
    SignalWatch signals_;
    PmixServer pmix_server_;
    ServerLink link_;
    Lease session_;
    Timer leave_timer_;
    int ending_signal_ = 0;
    int ending_signal_count_ = 0;

    std::optional<Group> group_;
    Group::Entries card_entries_;
    std::optional<Staging> staging_;
    std::optional<Ranks> ranks_;
    std::optional<PmiService> pmi_;
    std::optional<PmixService> pmix_;
    std::optional<Capture> capture_;
    std::optional<Output> output_;
};

} // namespace

int run(const Options& options) {
    auto variables = parse_variables(environ);
    std::string program;
    try {
        program = find_program_early(options, variables);
    } catch (const CannotStart& error) {
        tell_user(error.what());
        return exit_status_of(error.what());
    }
    check_own_devices(options);
    return Launcher(options, std::move(variables), std::move(program)).run();
}

} // namespace rdv::launch
