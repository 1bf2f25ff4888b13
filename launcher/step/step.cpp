#include "launcher/step/step.h"

#include <cstring>

#include <fmt/core.h>

#include "launcher/files/results.h"
#include "launcher/inspection/inspection.h"
#include "launcher/output/caller_streams.h"
#include "launcher/output/output.h"
#include "launcher/placement/placement.h"
#include "launcher/placement/resources.h"
#include "launcher/pmi/mpich_segments.h"
#include "launcher/pmi/pmi_service.h"
#include "launcher/pmix/pmix_service.h"
#include "launcher/process/network_settings.h"
#include "launcher/process/program.h"
#include "launcher/process/signals.h"
#include "launcher/spawn/children.h"
#include "launcher/spawn/spawner.h"
#include "launcher/step/setup.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

using namespace std::chrono_literals;

/// Lets a failed rank's last words reach the server before `rdv logs` is told that the group has ended.
constexpr auto time_for_last_words = 150ms;
/// For the server to take the last captured lines.
constexpr auto patience_with_capture = 10s;
constexpr auto patience_in_a_hurry = 1s;
/// A program that links an MPI has called MPI_Init by then, as a rule.
constexpr auto time_to_find_the_launcher = 60s;

} // namespace

class Step::Parts {
public:
    Parts(NodeContext& node, std::unique_ptr<Sandbox> sandbox, const v1::Assignment& assignment, Action on_done)
        : node_(node), options_(node.options), assignment_(assignment),
          spec_(spec_of(assignment.plan(), options_, node.variables)), on_done_(std::move(on_done)),
          sandbox_(std::move(sandbox)),
          link_(node.lease, assignment, [this](const v1::Failure& failure) { ranks_.fail(failure); }),
          ranks_(node.loop, sandbox_->keeper, link_.first_rank(), link_.ranks(), grace_of(spec_.options),
                 {.report = [this](v1::ReportStep news) { link_.report(std::move(news)); },
                  .tell = [this](std::string_view text) { tell(text); },
                  .dismissing =
                      [this] {
                          sandbox_->pmix.stop();
                          inspection_.stop();
                      },
                  .failed = [this](const v1::Failure& failure) { report_failure(failure); },
                  .gone = [this] { drain_output(); }}),
          inspection_(node.loop, link_, sandbox_->keeper, ranks_), last_words_(node.loop), time_limit_(node.loop),
          singleton_check_(node.loop), patience_(node.loop) {
        sandbox_->pmix.on_trouble([this](const std::string& why) { link_.fail(why); });
        follow(0);
        guarded([this] {
            setup_.emplace(node_, spec_, link_, *sandbox_,
                           [this](const Shared& shared) { guarded([&] { prepare(shared); }); });
        });
    }

    void hurry() {
        in_a_hurry_ = true;
        if (draining_) {
            patience_.start(patience_in_a_hurry, [this] { finish(); });
        }
    }

private:
    friend class Step;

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

    void forward(int signal) {
        ranks_.forward(signal);
        // Ranks that have yet to start are released too.
        if (signal == SIGCONT && spec_.options.start_stopped()) {
            spec_.options.clear_start_stopped();
            if (output_) {
                start_clocks();
            }
        }
        if (is_ending_signal(signal)) {
            ending_signal_ = signal;
            if (collecting_) {
                ranks_.fail(interruption(host_name(), signal));
            }
        }
    }

    void end() {
        ranks_.end();
        stop_collecting();
    }

    void follow(std::uint64_t known_revision) {
        v1::Request request;
        request.mutable_follow_step()->set_step_id(link_.id());
        request.mutable_follow_step()->set_known_revision(known_revision);
        following_ = node_.lease.call(std::move(request), [this](const v1::Reply& reply) {
            // Ranks are never ended because the server has forgotten them.
            if (!reply.has_step()) {
                return;
            }
            const auto& step = reply.step();
            const auto fresh = std::min<std::uint64_t>(step.signal_count() - signals_seen_, step.signals().size());
            signals_seen_ = step.signal_count();
            is_ready_ = step.ready();
            std::for_each(step.signals().end() - static_cast<int>(fresh), step.signals().end(),
                          [this](int signal) { forward(signal); });
            if (step.has_failure()) {
                failure_ = step.failure();
                end();
            } else if (step.state() != v1::StepStatus::FINISHED) {
                follow(step.revision());
            }
        });
    }

    [[nodiscard]] const wire::Contact& contact() const {
        return spec_.spawn ? spec_.spawn->contact() : wire::Contact::default_instance();
    }

    /// `rank` counts within the part.
    [[nodiscard]] Variables environment_of(Rank rank, const Variables& pmix) {
        setting_.inherited = spec_.apps.at(spec_.app_of(link_.first_rank() + rank)).variables;
        return rank_environment(setting_, rank, contact_variables(contact(), pmix));
    }

    void prepare(const Shared& shared) {
        if (spec_.apps.empty()) {
            throw std::runtime_error("it cannot read the order");
        }
        if (const auto why = why_ranks_are_too_few(spec_.options, link_.layout().size())) {
            throw std::runtime_error(*why);
        }
        setting_ = {.uri = portable_uri(options_.uri),
                    .group = options_.group,
                    .universe = link_.world().universe,
                    .restarts = assignment_.plan().restarts(),
                    .max_restarts = options_.policy.max_restarts(),
                    .deadline_ms = assignment_.plan().deadline_ms(),
                    .layout = link_.layout(),
                    .part = link_.part(),
                    .shared_memory = sandbox_->scratch.shared_memory,
                    .oversubscribed = is_oversubscribed(assignment_),
                    .devices = devices_of_part(options_, spec_.options, assignment_, link_.layout()),
                    .torch = shared.torch};
        collection_ = {shared.collect, file_clock_ns()};
        apps_ = shared.apps;
        for (Rank end = 0; auto& app : spec_.apps) {
            const Rank first = std::exchange(end, app.end);
            const bool runs_here = first < link_.first_rank() + link_.ranks() && app.end > link_.first_rank();
            paths_.push_back(runs_here ? prepare_app(app, shared) : "");
        }
        placement_.emplace(node_.cpus, binding_of(spec_.options), assignment_, setting_,
                           spec_.apps.at(spec_.app_of(link_.first_rank())).variables);
        if (spec_.spawn) {
            ranks_.spawned(contact().way() != wire::Contact::NONE);
        }
        auto& spawner = spawner_.emplace(
            link_, Spawner::Parent{options_.group, assignment_.plan(), spec_, shared.exported,
                                   [this](Rank rank) { return environment_of(rank - link_.first_rank(), {}); },
                                   [this](std::string_view text) { tell(text); }});
        pmi_.emplace(node_.loop, link_, ranks_, spawner, contact());
        pmix_.emplace(link_, ranks_, sandbox_->pmix,
                      PmixService::Setting{options_.group, options_.timeout_ms, setting_.deadline_ms,
                                           endpoint_exchange(spec_.apps.front().variables),
                                           [this](auto... what) { return output_ && output_->add_lines(what...); }},
                      spawner);
        for (const auto& segment : mpich_segments(link_.id(), link_.part())) {
            sandbox_->keeper.remove_at_end(segment);
        }
        // The PMIx library must know all local ranks before the first enters a fence.
        sandbox_->pmix.add_own_world(
            link_.world(), link_.part(), setting_.oversubscribed, placement_->localities(), apps_,
            [this](const std::vector<Variables>& variables) { guarded([&] { start_ranks(variables); }); });
    }

    /// Returns the program's path.
    std::string prepare_app(App& app, const Shared& shared) {
        for (const auto& [name, value] : shared.exported) {
            app.variables[name] = value;
        }
        if (spec_.options.cpus_per_rank() != 0) {
            app.variables.emplace("OMP_NUM_THREADS", std::to_string(spec_.options.cpus_per_rank()));
        }
        add_open_mpi_plugins(app.variables, options_.client_library.parent_path() / "rdv/openmpi");
        if (const auto& ambiguous = assignment_.plan().ambiguous_addresses(); !ambiguous.empty()) {
            const auto library = mpi_library_of(app.words, app.variables, app.folder).value_or("");
            network_warning_ = avoid_addresses({ambiguous.begin(), ambiguous.end()},
                                               host_network(app.variables, library), app.variables);
        }
        return spec_.spawn ? find_spawned_program(*spec_.spawn, app)
                           : find_program(app.words.front(), app.variables, app.folder);
    }

    Descriptor open_stdin(Rank rank) {
        if (spec_.options.no_stdin() || link_.first_rank() + rank != spec_.options.stdin_rank()) {
            return null_stream();
        }
        return caller_ ? caller_->open_stdin() : stdin_for_child();
    }

    void start_ranks(const std::vector<Variables>& pmix_variables) {
        if (spec_.caller != 0) {
            caller_.emplace(node_.loop, link_, spec_.caller);
        }
        if (spec_.options.capture()) {
            capture_.emplace(node_.loop, node_.lease, node_.group_id, link_.id());
        }
        auto& output = output_.emplace(node_.loop, capture_ ? &*capture_ : nullptr);
        for (Rank rank = 0; pmi_ && placement_ && rank < link_.ranks(); ++rank) {
            const auto number = spec_.app_of(link_.first_rank() + rank);
            const auto& app = spec_.apps.at(number);
            auto [out, err] = output.add_rank(link_.first_rank() + rank, spec_.options, spec_.world);
            ProcessSpec spec{.path = paths_.at(number),
                             .words = app.words,
                             .variables = environment_of(rank, pmix_variables.at(rank)),
                             .folder = app.folder,
                             .cpus = placement_->cpus_of(rank),
                             .channel_variable = contact().way() == wire::Contact::OPEN_MPI ? "" : "PMI_FD"};
            spec.starts_stopped = spec_.options.start_stopped();
            spec.descriptors.push_back(open_stdin(rank));
            spec.descriptors.push_back(std::move(out));
            spec.descriptors.push_back(std::move(err));
            spec.descriptors.push_back(pmi_->connect(rank, app_number(apps_, link_.first_rank() + rank)));
            ranks_.start(rank, spec);
        }
        output.on_broken_pipe([this](Rank rank) { ranks_.signal(rank - link_.first_rank(), SIGPIPE); });
        if (caller_) {
            const auto& plan = assignment_.plan();
            output.start(
                caller_->open_output(spec_.spawn ? plan.root() : link_.id(), plan.first_part() + link_.part()));
        } else if (spec_.spawn) {
            output.start({duplicate(STDOUT_FILENO), duplicate(node_.error_stream.get())});
        } else {
            output.start();
        }
        for (const auto& note : placement_ ? placement_->notes() : std::vector<std::string>{}) {
            tell(note);
        }
        if (network_warning_) {
            tell(*network_warning_);
        }
        if (!spec_.options.start_stopped()) {
            start_clocks();
        } else if (link_.part() == 0) {
            tell(fmt::format("the ranks of group {} are stopped at their start; `rdv signal GROUP CONT` lets them run",
                             in_quotes(options_.group)));
        }
    }

    void start_clocks() {
        if (draining_) {
            return;
        }
        singleton_check_.start(time_to_find_the_launcher, [this] { warn_of_singletons(); });
        if (const std::chrono::milliseconds limit(spec_.options.run_limit_ms()); limit != 0ms) {
            time_limit_.start(limit, [this, limit] {
                v1::Failure failure;
                failure.set_host(host_name());
                failure.set_kind(v1::Failure::RAN_TOO_LONG);
                failure.set_detail(format_duration(limit) + ", the limit in MPIEXEC_TIMEOUT");
                ranks_.fail(failure);
            });
        }
    }

    /// An MPI that finds no launcher runs each rank as a world of one, and nothing fails.
    void warn_of_singletons() {
        if (link_.layout().size() == 1 || ranks_.state().has_used_mpi() || ranks_.state().is_ending()) {
            return;
        }
        const auto& app = spec_.apps.at(spec_.app_of(link_.first_rank()));
        if (const auto library = mpi_library_of(app.words, app.variables, app.folder)) {
            tell(fmt::format("the program links {}, but no rank on {} has reached rdv. If the ranks have called "
                             "MPI_Init, each is a world of one: this MPI must speak PMIx or PMI-1, and no wrapper "
                             "may clear the environment or close descriptors",
                             in_quotes(std::filesystem::path(*library).filename().string()), host_name()));
        }
    }

    /// For the user who reads the ranks' output.
    void tell(std::string_view text) { output_ ? output_->tell(text) : tell_user(text); }

    void report_failure(const v1::Failure& failure) {
        failure_ = failure;
        const auto report = [this, failure] {
            v1::ReportStep news;
            *news.mutable_failure() = failure;
            link_.report(std::move(news));
        };
        if (capture_) {
            capture_->hurry();
            last_words_.start(time_for_last_words, report);
        } else {
            report();
        }
        stop_collecting();
    }

    /// A reader may take as long as it likes, unless the launcher has been told to end.
    void drain_output() {
        draining_ = true;
        time_limit_.cancel();
        if (singleton_check_.pending()) {
            singleton_check_.cancel();
            warn_of_singletons();
        }
        if (in_a_hurry_) {
            hurry();
        }
        if (output_ && output_->started()) {
            output_->finish([this](int error) { collect(error); });
        } else {
            finish();
        }
    }

    void collect(int output_error) {
        if (output_error != 0) {
            link_.fail(std::strerror(output_error), "output was lost");
        }
        if (!collection_.patterns.empty() && ending_signal_ != 0) {
            ranks_.fail(interruption(host_name(), ending_signal_));
        }
        collecting_ = !collection_.patterns.empty() && !ranks_.state().is_ending();
        if (collecting_) {
            results_.emplace(link_, spec_.caller != 0, collection_, [this] { stop_collecting(); });
        } else {
            deliver_output();
        }
    }

    void stop_collecting() {
        if (std::exchange(collecting_, false)) {
            deliver_output();
        }
    }

    void deliver_output() {
        if (caller_) {
            caller_->finish([this] { deliver_capture(); });
        } else {
            deliver_capture();
        }
    }

    void deliver_capture() {
        if (capture_) {
            patience_.start(failure_ || in_a_hurry_ ? patience_in_a_hurry : patience_with_capture,
                            [this] { finish(); });
            capture_->finish([this] { finish(); });
        } else {
            finish();
        }
    }

    void finish() {
        if (std::exchange(done_, true)) {
            return;
        }
        v1::ReportStep news;
        if (failure_ && last_words_.pending()) {
            last_words_.cancel();
            *news.mutable_failure() = *failure_;
        }
        placement_.reset();
        if (output_) {
            if (auto evidence = output_->last_lines().evidence(host_name(), failure_, std::chrono::steady_clock::now());
                evidence.ByteSizeLong() > 0) {
                *news.mutable_evidence() = std::move(evidence);
            }
        }
        news.set_done(true);
        link_.report(std::move(news));
        on_done_();
    }

    NodeContext& node_;
    const Options& options_;
    const v1::Assignment assignment_;
    StepSpec spec_;
    Action on_done_;
    std::unique_ptr<Sandbox> sandbox_;
    StepLink link_;
    Ranks ranks_;
    Inspection inspection_;
    Call following_;
    std::uint64_t signals_seen_ = 0;
    std::optional<Setup> setup_;
    JobSetting setting_;
    std::optional<Placement> placement_;
    /// One for each app; empty for those that have no rank here.
    std::vector<std::string> paths_;
    std::vector<AppRun> apps_;
    std::optional<Spawner> spawner_;
    std::optional<PmiService> pmi_;
    std::optional<PmixService> pmix_;
    std::optional<Capture> capture_;
    std::optional<CallerStreams> caller_;
    std::optional<Output> output_;
    std::optional<std::string> network_warning_;
    Collection collection_;
    std::optional<Results> results_;
    std::optional<v1::Failure> failure_;
    Timer last_words_;
    Timer time_limit_;
    Timer singleton_check_;
    Timer patience_;
    bool is_ready_ = false;
    bool in_a_hurry_ = false;
    int ending_signal_ = 0;
    bool collecting_ = false;
    bool draining_ = false;
    bool done_ = false;
};

Step::Step(NodeContext& node, std::unique_ptr<Sandbox> sandbox, const v1::Assignment& assignment, Action on_done)
    : parts_(std::make_unique<Parts>(node, std::move(sandbox), assignment, std::move(on_done))) {}

Step::~Step() = default;

void Step::forward(int signal) {
    parts_->forward(signal);
}

void Step::fail(const v1::Failure& failure) {
    parts_->ranks_.fail(failure);
}

void Step::end() {
    parts_->end();
}

void Step::hurry() {
    parts_->hurry();
}

bool Step::is_done() const {
    return parts_->done_;
}

bool Step::is_spawned() const {
    return parts_->spec_.spawn.has_value();
}

bool Step::is_on_trial() const {
    return is_spawned() && !parts_->is_ready_;
}

const std::optional<v1::Failure>& Step::failure() const {
    return parts_->failure_;
}

} // namespace rdv::launch
