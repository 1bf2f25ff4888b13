#include "launcher/step/step.h"

#include <map>

#include <fmt/core.h>

#include "launcher/files/results.h"
#include "launcher/inspection/inspection.h"
#include "launcher/output/caller_streams.h"
#include "launcher/output/output.h"
#include "launcher/process/program.h"
#include "launcher/step/launch.h"
#include "launcher/step/script.h"
#include "launcher/step/singletons.h"
#include "launcher/watch/watchdog.h"
#include "status/failure.h"
#include "support/text.h"

namespace rdv::launch {

/// Tells the StepLife what happens, and does what it asks.
class Step::Impl {
public:
    Impl(NodeContext& node, std::unique_ptr<Sandbox> sandbox, const v1::Assignment& assignment, Action on_done)
        : node_(node), options_(node.options), assignment_(assignment),
          spec_(spec_of(assignment.plan(), options_, node.variables, node.scratch)),
          life_(host_name(), spec_.options, spec_.spawn.has_value(), options_.policy.warn_signal()),
          on_done_(std::move(on_done)), sandbox_(std::move(sandbox)),
          link_(node.lease, assignment, [this](const v1::Failure& failure) { ranks_.fail(failure); }),
          ranks_(node.loop, sandbox_->keeper, link_.first_rank(), link_.ranks(), grace_of(spec_.options),
                 {.report = [this](v1::ReportStep news) { link_.report(std::move(news)); },
                  .tell = [this](std::string_view text) { tell(text); },
                  .shutting_down =
                      [this] {
                          sandbox_->pmix.stop();
                          inspection_.stop();
                          keep_daemons();
                      },
                  .failed = [this](const v1::Failure& failure) { ranks_failed(failure); },
                  .gone = [this] { watchdog_.conclude([this] { apply(&StepLife::ranks_gone); }); }}),
          inspection_(node.loop, link_, sandbox_->keeper, ranks_),
          watchdog_(node, spec_, link_, ranks_,
                    [this] { return (output_ && output_->has_been_busy()) || life_.is_suspended(); }),
          launch_(node, spec_, assignment_, link_, *sandbox_, ranks_,
                  {.guarded = [this](const Action& work) { guarded(work); },
                   .tell = [this](std::string_view text) { tell(text); },
                   .log = [this](auto... what) { return output_ && output_->add_lines(what...); },
                   .ready = [this] { watchdog_.prepare([this] { guarded([this] { start_ranks(); }); }); }}) {
        sandbox_->pmix.on_trouble([this](const std::string& why) { link_.fail(why); });
        perform_effects();
        if (spec_.options.outlives_exits()) {
            ranks_.outlive_exits();
        }
        if (spec_.kind == v1::SCRIPT) {
            ranks_.be_script();
            script_.emplace(node_, link_, assignment_.plan(), sandbox_->scratch.files, ranks_,
                            [this](std::future<ProcessSpec> found) {
                                watchdog_.prepare(
                                    [this, spec = found.share()] { guarded([&] { start_script(spec.get()); }); });
                            });
            return;
        }
        guarded([this] { launch_.begin(); });
    }

    template <typename Event, typename... Facts> void apply(Event event, const Facts&... facts) {
        (life_.*event)(facts...);
        perform_effects();
    }

    /// Ranks that survive losses get their grace when the job is told to end. They are lost if they die of that, but a
    /// program that saves its state and finalizes has been interrupted.
    void fail_for_node(const v1::Failure& failure) {
        if (failure.kind() != v1::Failure::INTERRUPTED || !ranks_.state().survives_losses()) {
            ranks_.fail(failure);
        }
    }

    void perform(const StepLife::FailRanks& order) { ranks_.fail(order.failure); }
    void perform(const Reprieve& order) { ranks_.reprieve(order); }
    [[nodiscard]] const StepLife& life() const { return life_; }
    [[nodiscard]] const StepSpec& spec() const { return spec_; }
    [[nodiscard]] const v1::Plan& plan() const { return assignment_.plan(); }

    void signal_script(int signal) const {
        if (const auto pid = ranks_.state().pid_of(0); script_ && pid != 0 && !ranks_.state().has_exited(0)) {
            ::kill(pid, signal);
        }
    }

private:
    void perform_effects() {
        for (const auto& effect : life_.take_effects()) {
            std::visit([this](const auto& which) { this->perform(which); }, effect);
        }
    }

    void perform(StepLife::Order order) {
        using enum StepLife::Order;
        const auto delivered = [this] { apply(&StepLife::delivered); };
        if (order == end_ranks) {
            ranks_.end();
            // A daemon may keep a remote shell's output open.
            if (spec_.kind == v1::SHELL) {
                apply(&StepLife::hurry);
            }
        } else if (order == watch_for_singletons) {
            watch_singletons();
        } else if (order == check_for_singletons) {
            check_singletons();
        } else if (order == hurry_capture && capture_) {
            capture_->hurry();
        } else if (order == drain_output && script_) {
            script_->conclude(life_.outcome().failure, [this] { apply(&StepLife::output_drained, 0); });
        } else if (order == drain_output && output_) {
            output_->finish([this](int error) { apply(&StepLife::output_drained, error); });
        } else if (order == collect) {
            collect_results();
        } else if (order == hurry_collecting && results_) {
            results_->hurry();
        } else if (order == deliver_output) {
            caller_ ? caller_->finish(delivered) : delivered();
        } else if (order == deliver_capture && capture_) {
            capture_->finish([this] { apply(&StepLife::capture_delivered); });
        }
    }

    void perform(const StepLife::SetAlarm& order) {
        auto& timer = timers_.try_emplace(order.alarm, node_.loop).first->second;
        timer.start(order.delay, [this, order] { apply(&StepLife::ring, order.alarm); });
    }

    void perform(const StepLife::Follow& order) {
        v1::Request request;
        request.mutable_follow_step()->set_step_id(link_.id());
        request.mutable_follow_step()->set_known_revision(order.known_revision);
        following_ = node_.lease.call(std::move(request), [this](const v1::Reply& reply) {
            // An error changes nothing, since ranks are never ended because the server has forgotten them.
            if (reply.has_step()) {
                watchdog_.know_number(reply.step().number());
                apply(&StepLife::status_changed, reply.step());
                launch_.status_changed(reply.step());
                lost_ranks_ = {reply.step().lost_ranks().begin(), reply.step().lost_ranks().end()};
            }
        });
    }

    void perform(const StepLife::SignalRanks& order) {
        if (!order.is_warning) {
            ranks_.forward(order.signal);
        } else if (!script_) {
            ranks_.warn(order.signal);
        } else if (options_.policy.warns_script()) {
            signal_script(order.signal);
        } else {
            script_->warn_ranks(order.signal);
        }
    }

    void perform(const StepLife::Report& order) {
        auto news = order.news;
        if (!news.done()) {
            link_.report(std::move(news));
            return;
        }
        launch_.release_cpus();
        const auto& late_failure = ranks_.state().late_failure();
        if (late_failure) {
            *news.mutable_late_failure() = *late_failure;
        }
        auto failure = late_failure ? late_failure : life_.outcome().failure;
        // The check may yet find that the attempt has failed.
        if (!failure && !options_.policy.until().empty()) {
            failure.emplace();
        }
        if (const auto* lines = output_ ? &output_->last_lines() : script_ ? &script_->last_lines() : nullptr) {
            if (auto evidence = lines->evidence(host_name(), failure, std::chrono::steady_clock::now());
                evidence.ByteSizeLong() > 0) {
                *news.mutable_evidence() = std::move(evidence);
            }
        }
        link_.report(std::move(news));
        on_done_();
    }

    void ranks_failed(const v1::Failure& failure) {
        if (link_.fails_alone()) {
            auto named = failure;
            named.set_spawned(program_label(spec_.apps.front().words.front()));
            tell(describe(named) + "; its parent goes on without it");
        }
        apply(&StepLife::failed, failure);
    }

    /// Does nothing once the step is ending, and turns an exception into the step's failure.
    void guarded(const Action& work) {
        try {
            if (!ranks_.state().is_ending()) {
                work();
            }
        } catch (const CannotStart& error) {
            ranks_.fail(error.failure());
        } catch (const std::exception& error) {
            link_.fail(error.what());
        }
    }

    Descriptor open_stdin(Rank rank) {
        const auto reader = spec_.options.stdin_to_each_member() ? link_.first_rank() : spec_.options.stdin_rank();
        if (spec_.options.no_stdin() || link_.first_rank() + rank != reader) {
            return null_stream();
        }
        return caller_ ? caller_->open_stdin() : node_.open_stdin(plan().restarts());
    }

    void start_script(const ProcessSpec& spec) {
        ranks_.start(0, spec);
        watchdog_.start();
        apply(&StepLife::ranks_started, false);
    }

    /// As under ssh, what a remote shell leaves behind lives on.
    void keep_daemons() {
        if (spec_.kind == v1::SHELL && !ranks_.state().is_ending()) {
            std::erase_if(node_.daemon_keepers, [](const Descriptor& keeper) { return has_hung_up(keeper.get()); });
            node_.daemon_keepers.push_back(sandbox_->keeper.detach());
        }
    }

    void start_ranks() {
        if (spec_.caller != 0) {
            caller_.emplace(node_.loop, link_, spec_.caller);
        }
        if (spec_.options.capture()) {
            capture_.emplace(node_.loop, node_.lease, node_.group_id, link_.id());
        }
        auto& output = output_.emplace(node_.loop, capture_ ? &*capture_ : nullptr, spec_.kind == v1::SHELL);
        for (Rank rank = 0; rank < link_.ranks(); ++rank) {
            auto [out, err] = output.add_rank(link_.first_rank() + rank, spec_.options, spec_.world);
            ChildDescriptors streams;
            streams.push_back(open_stdin(rank));
            streams.push_back(std::move(out));
            streams.push_back(std::move(err));
            auto spec = launch_.process_of(rank, std::move(streams));
            spec.starts_stopped = life_.starts_stopped();
            ranks_.start(rank, spec);
        }
        output.on_broken_pipe([this](Rank rank) { ranks_.signal(rank - link_.first_rank(), SIGPIPE); });
        if (caller_) {
            output.start(
                caller_->open_output(spec_.spawn ? plan().root() : link_.id(), plan().first_part() + link_.part()));
        } else if (spec_.spawn || spec_.kind == v1::CHECK) {
            output.start({duplicate(STDOUT_FILENO), duplicate(node_.error_stream.get())});
        } else {
            output.start();
        }
        apply(&StepLife::ranks_started, !launch_.collection().patterns.empty());
        watchdog_.start();
        for (const auto& note : launch_.notes()) {
            tell(note);
        }
        if (life_.starts_stopped() && link_.part() == 0) {
            tell(fmt::format("the ranks of group {} are stopped at their start; `rdv signal GROUP CONT` lets them run",
                             in_quotes(options_.group)));
        }
    }

    void watch_singletons() {
        if (link_.layout().size() > 1 && !spec_.options.no_mpi() && !spec_.options.torch()) {
            singletons_.emplace(node_.loop, ranks_, spec_.apps.at(spec_.app_of(link_.first_rank())),
                                [this](const std::string& text) { tell(text); });
        }
    }

    void check_singletons() {
        const auto done = [this](const std::optional<std::string>& cause) {
            if (cause) {
                link_.fail(*cause, "each rank has run as a world of one");
            }
            apply(&StepLife::singletons_checked);
        };
        singletons_ ? singletons_->judge(done) : done(std::nullopt);
    }

    void collect_results() {
        auto collection = launch_.collection();
        collection.is_partial = !ranks_.state().has_ended_in_order();
        for (const auto rank : lost_ranks_) {
            collection.lost_parts.insert(link_.layout().part_of(rank));
        }
        const auto failed = [this](const std::string& cause) {
            // Only the step's first failure is reported, and this one must not go unsaid.
            ranks_.state().is_ending() ? tell_user("collecting failed: " + cause)
                                       : link_.fail(cause, "collecting failed");
        };
        results_.emplace(Transfer{.loop = node_.loop,
                                  .lease = link_.lease(),
                                  .step_id = link_.id(),
                                  .done = [this] { apply(&StepLife::collected); },
                                  .failed = failed,
                                  .progressed = [this] { apply(&StepLife::collecting_progressed); }},
                         link_, spec_.caller, collection);
    }

    /// For the user who reads the ranks' output.
    void tell(std::string_view text) { output_ ? output_->tell(text) : tell_user(text); }

    NodeContext& node_;
    const Options& options_;
    const v1::Assignment assignment_;
    StepSpec spec_;
    StepLife life_;
    Action on_done_;
    std::unique_ptr<Sandbox> sandbox_;
    StepLink link_;
    Ranks ranks_;
    Inspection inspection_;
    Watchdog watchdog_;
    Launch launch_;
    Call following_;
    std::vector<Rank> lost_ranks_;
    std::optional<Script> script_;
    std::optional<Capture> capture_;
    std::optional<CallerStreams> caller_;
    std::optional<Output> output_;
    std::optional<SingletonWatch> singletons_;
    std::optional<Results> results_;
    std::map<StepLife::Alarm, Timer> timers_;
};

Step::Step(NodeContext& node, std::unique_ptr<Sandbox> sandbox, const v1::Assignment& assignment, Action on_done)
    : impl_(std::make_unique<Impl>(node, std::move(sandbox), assignment, std::move(on_done))) {}

Step::~Step() = default;

void Step::forward(int signal) {
    impl_->apply(&StepLife::signalled, signal);
}

void Step::reprieve(const Reprieve& terms) {
    impl_->perform(terms);
}

void Step::fail(const v1::Failure& failure) {
    impl_->fail_for_node(failure);
}

void Step::end() {
    impl_->apply(&StepLife::end);
}

void Step::hurry() {
    impl_->apply(&StepLife::hurry);
}

void Step::signal_script(int signal) {
    impl_->signal_script(signal);
}

bool Step::is_done() const {
    return impl_->life().is_done();
}

StepOutcome Step::outcome() const {
    auto outcome = impl_->life().outcome();
    outcome.kind = impl_->spec().kind;
    outcome.may_fail_alone = impl_->spec().options.tolerance() != v1::TOLERATE_NOTHING;
    return outcome;
}

bool Step::is_in_grace() const {
    return impl_->plan().is_in_grace();
}

Descriptor NodeContext::open_stdin(std::uint32_t restarts) const {
    if (restarts > 0 && stdin_offset >= 0) {
        ::lseek(STDIN_FILENO, stdin_offset, SEEK_SET);
    }
    return stdin_for_child();
}

} // namespace rdv::launch
