#include "cli/mpiexec/step_client.h"

#include <cstring>
#include <list>

#include <fmt/core.h>

#include "batch/job.h"
#include "cli/submit/supervisor_process.h"
#include "launcher/files/collecting.h"
#include "launcher/files/staging.h"
#include "launcher/output/chunk_pipes.h"
#include "launcher/output/output.h"
#include "launcher/pmix/endpoint_exchange.h"
#include "launcher/process/keeper.h"
#include "launcher/process/signals.h"
#include "launcher/step/step_options.h"
#include "status/failure.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

using namespace std::chrono_literals;
using namespace launch;

/// Once the ranks must have been killed, this is how long to wait for the server to say so, and for the output to be
/// read.
constexpr auto timeout_after_kill = 5s;

class StepClient {
public:
    explicit StepClient(StepClientOptions options)
        : options_(std::move(options)),
          signals_(loop_, forwarded_signals(),
                   [this](int signal) { forward(means_end(signal, [] { return time_left(); }) ? SIGTERM : signal); }),
          server_(loop_, options_.uri, ServerLink::ThroughAgent{}), lease_(server_, "rdv mpiexec"), start_limit_(loop_),
          end_limit_(loop_), worker_(loop_) {
        raise_descriptor_limit();
    }

    int run() {
        order();
        supervisor_.emplace(loop_, server_, options_.uri, options_.group);
        loop_.run_until([this] { return status_.has_value(); });
        // If the step is not over, this ends it.
        lease_.close();
        supervisor_.reset();
        drain_output();
        if (!collecting_failure_.empty() && exit_message_.find(printable(collecting_failure_)) == std::string::npos) {
            tell_user("collecting failed: " + collecting_failure_);
            status_ = status_ == 0 ? 1 : status_;
        }
        if (!exit_message_.empty()) {
            tell_user(exit_message_);
            status_ = is_shell() ? status_if_unreached : status_;
        }
        server_.drain();
        return status_.value_or(1);
    }

private:
    [[nodiscard]] const wire::StepOptions& step_options() const { return options_.step.settings.options(); }

    [[nodiscard]] bool is_shell() const { return options_.role != Role::ranks; }

    void order() {
        options_.step.settings.set_caller_lease(lease_.id());
        v1::Request request;
        request.set_report_progress(true);
        request.mutable_start_step()->set_group(options_.group);
        (*request.mutable_start_step()->mutable_order() = options_.step.order)
            .set_settings(options_.step.settings.SerializeAsString());
        request.mutable_start_step()->set_await_next(options_.awaits_next_group);
        request.set_timeout_ms(options_.timeout_ms);
        const auto began = std::chrono::steady_clock::now();
        lease_.send(std::move(request), [this, began](const v1::Reply& reply) {
            if (const auto code = reply.error().code();
                !options_.awaits_next_group && (code == v1::Error::GROUP_ENDED || code == v1::Error::GROUP_FAILED)) {
                end(1, reply.error().message() + "; to wait for the next group of this name, give --timeout TIME");
                return;
            }
            if (const std::chrono::milliseconds limit(options_.timeout_ms); limit != 0ms) {
                const auto waited =
                    std::chrono::floor<std::chrono::milliseconds>(std::chrono::steady_clock::now() - began);
                start_limit_.start(limit - waited, [this, limit] {
                    end(1,
                        fmt::format("timed out after {} waiting for {} in group {}; `rdv status` shows what has them",
                                    format_duration(limit),
                                    step_.ranks() == 0 ? "all slots" : counted(step_.ranks(), "free slot"),
                                    in_quotes(options_.group)));
                });
            }
            take_news(reply);
        });
    }

    void take_news(const v1::Reply& reply) {
        if (reply.has_error()) {
            const bool is_forgotten = step_.id() != 0 && reply.error().code() == v1::Error::NOT_FOUND;
            end(1, is_forgotten ? "the server has lost its state, and with it this step" : reply.error().message());
            return;
        }
        step_ = reply.step();
        const bool is_excused = options_.role == Role::launchers_shell && step_.failure().announced_by() != 0;
        if (step_.state() == v1::StepStatus::FINISHED || (step_.state() == v1::StepStatus::FAILED && is_excused)) {
            end(0, "");
        } else if (step_.state() == v1::StepStatus::FAILED && is_shell() && step_.failure().has_rank() &&
                   step_.failure().kind() != v1::Failure::CANNOT_START) {
            end(exit_status_of(step_.failure()), "");
        } else if (step_.state() == v1::StepStatus::FAILED) {
            end(exit_status_of(step_.failure()),
                fmt::format("step {} of group {} failed: {}; {}", step_.number(), in_quotes(options_.group),
                            describe(step_.failure()), pointer_to_why(options_.group, step_.number())));
        } else {
            follow();
        }
    }

    void follow() {
        try {
            if (step_.state() != v1::StepStatus::QUEUED && !output_) {
                start_limit_.cancel();
                supervisor_.reset();
                connect_streams();
            }
            if (results_ && step_.has_failure()) {
                results_->hurry();
            }
        } catch (const std::exception& error) {
            end(1, error.what());
        }
        v1::Request request;
        request.mutable_follow_step()->set_step_id(step_.id());
        request.mutable_follow_step()->set_known_revision(step_.revision());
        request.set_report_progress(step_.state() == v1::StepStatus::QUEUED);
        lease_.send(std::move(request), [this](const v1::Reply& reply) { take_news(reply); });
    }

    void connect_streams() {
        auto& output = output_.emplace(loop_, nullptr, is_shell());
        std::array<std::vector<Descriptor>, 2> pipes;
        // The last pair is for the steps that the ranks may spawn.
        for (std::uint32_t part = 0; part <= step_.part_count(); ++part) {
            auto [out, err] = output.add_pipes();
            pipes[0].push_back(std::move(out));
            pipes[1].push_back(std::move(err));
        }
        output.start();
        for (std::size_t stream = 0; stream < pipes.size(); ++stream) {
            receivers_
                .emplace_back(loop_, std::move(pipes.at(stream)), lease_,
                              ChunkStream{step_.id(), output_streams.at(stream)},
                              [this] {
                                  // The reader has gone, as `head` does.
                                  if (!std::exchange(is_unread_, true)) {
                                      signal_step(SIGPIPE);
                                  }
                              })
                .share_last_pipe();
        }
        if (!step_options().no_stdin()) {
            const auto on_error = [this, post = worker_.poster()](int error) {
                post([this, error] { end(1, fmt::format("cannot read stdin: {}", std::strerror(error))); });
            };
            input_.emplace(loop_, pipe_from(stdin_for_child(), on_error), lease_, ChunkStream{step_.id(), stdin_stream},
                           0, ChunkWriter::Recipients{step_options().stdin_to_each_member() ? step_.part_count() : 1},
                           Action{});
        }
        if (const auto& paths = step_options().stage(); !paths.empty() && !step_.has_failure()) {
            const auto failed = [this](const std::string& cause) {
                end(1, fmt::format("staging failed on {}: {}", host_name(), cause));
            };
            files_.emplace(transfer(failed), step_.part_count(),
                           std::vector<std::filesystem::path>(paths.begin(), paths.end()));
        }
        if (const auto& patterns = step_options().collect(); !patterns.empty()) {
            // The parts hear the cause too, and fail the step with it unless that has failed already.
            const auto failed = [this](const std::string& cause) { collecting_failure_ = cause; };
            results_.emplace(transfer(failed), 0, step_.part_count(),
                             Collection{{patterns.begin(), patterns.end()}, {started_ns_, started_ns_}});
        }
    }

    Transfer transfer(std::function<void(const std::string&)> failed) {
        return {.loop = loop_,
                .lease = lease_,
                .step_id = step_.id(),
                .done = [] {},
                .failed = std::move(failed),
                .progressed = [this] { has_moved_files_ = true; }};
    }

    /// It is the launchers that end the ranks. This only keeps the command from waiting for ever for an absent server.
    void give_up_after(std::chrono::milliseconds delay, int signal) {
        has_moved_files_ = false;
        end_limit_.start(delay, [this, signal] {
            const bool is_collecting = has_moved_files_ && signal == SIGTERM;
            is_collecting ? give_up_after(timeout_after_kill, signal) : give_up(signal);
        });
    }

    void give_up(int signal) {
        end(status_after_signal + signal, "stopped waiting because of " + describe_signal(signal));
        abandons_output_ = true;
    }

    void signal_step(int signal, OnReply on_reply = {}) {
        v1::Request request;
        request.mutable_signal_step()->set_step_id(step_.id());
        request.mutable_signal_step()->set_signal(signal);
        lease_.send(std::move(request), std::move(on_reply));
    }

    void forward(int signal) {
        const auto stop = [](const v1::Reply& /*reply*/) { (void)std::raise(SIGSTOP); };
        if (!output_ || status_) {
            if (is_ending_signal(signal)) {
                give_up(signal);
            } else if (signal == SIGTSTP) {
                stop({});
            }
            return;
        }
        signal_step(signal, signal == SIGTSTP ? OnReply(stop) : OnReply());
        if (signal == SIGINT && std::exchange(interrupted_, true)) {
            give_up_after(timeout_after_kill, signal);
        } else if (signal == SIGTERM && !end_limit_.pending()) {
            give_up_after(grace_of(step_options()) + timeout_after_kill, signal);
        }
    }

    void end(int status, std::string words) {
        if (!status_) {
            status_ = status;
            exit_message_ = std::move(words);
        }
    }

    void drain_output() {
        receivers_.clear();
        if (!output_ || !output_->started()) {
            return;
        }
        std::optional<int> error;
        output_->finish([&error](int cause) { error = cause; });
        loop_.run_until([&] { return error || abandons_output_; });
        output_.reset();
        if (error.value_or(0) != 0 && status_ == 0) {
            status_ = 1;
            exit_message_ = fmt::format("output was lost on {}: {}", host_name(), std::strerror(error.value_or(0)));
        }
    }

    StepClientOptions options_;
    EventLoop loop_;
    SignalWatch signals_;
    ServerLink server_;
    Lease lease_;
    std::optional<submit::StandbySupervisor> supervisor_;
    v1::StepStatus step_;
    std::optional<Output> output_;
    std::list<PipeReceiver> receivers_;
    std::optional<PipeSender> input_;
    std::optional<StageSender> files_;
    std::optional<Collector> results_;
    std::int64_t started_ns_ = step_options().collect().empty() ? 0 : await_file_clock_tick();
    Timer start_limit_;
    Timer end_limit_;
    Worker worker_;
    std::string collecting_failure_;
    bool has_moved_files_ = false;
    bool interrupted_ = false;
    bool is_unread_ = false;
    bool abandons_output_ = false;
    std::optional<int> status_;
    std::string exit_message_;
};

} // namespace

int run_step(StepClientOptions options) {
    static_cast<void>(endpoint_exchange(parse_variables(environ)));
    const int status = StepClient(std::move(options)).run();
    await_workers();
    return status;
}

} // namespace rdv::cli
