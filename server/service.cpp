#include "server/service.h"

#include <csignal>
#include <cstdlib>

#include <spdlog/spdlog.h>
#include <unistd.h>

#include "server/daemon.h"
#include "server/front/grpc_front.h"
#include "server/front/http/site.h"
#include "server/front/hydra_front.h"
#include "server/resources.h"
#include "server/standby.h"
#include "server/takeover.h"
#include "support/text.h"
#include "transport/autostart.h"

namespace rdv::server {
namespace {

/// Connections may not use this many descriptors, which the state, the URI file and the log need.
constexpr std::uint64_t reserved_descriptors = 16;
constexpr std::uint64_t descriptors_for_most_jobs = 1024;

core::Settings settings_for(const Options& options, const Resources& resources) {
    auto settings = options.settings;
    settings.keeps_state = !options.state.empty();
    settings.autostarted = options.autostart;
    if (const auto& killed = resources.killed_server()) {
        settings.killed_host = killed->host;
        settings.killed_job = killed->job;
    }
    return settings;
}

class Service {
public:
    /// It ends once `ending` names a cause.
    Service(EventLoop& loop, const Options& options, Resources& resources, std::string& ending)
        : loop_(loop), options_(options), resources_(resources), ending_(ending),
          descriptor_limit_(raise_descriptor_limit()), credentials_(credentials_of(resources.uri(), options.settings)),
          grpc_(
              loop, resources.certificate(), resources.requires_tls(), credentials_.greeting,
              [this] { return hub_.core().lease_period() + std::chrono::seconds(10); },
              [this](std::unique_ptr<Wire> wire) { hub_.attach(std::move(wire)); }),
          hub_(loop, settings_for(options, resources), credentials_, resources.store(), resources.take_records(),
               resources.first_revision()),
          acceptor_(
              std::in_place, loop, resources.listener(), [this](Descriptor socket) { accept(std::move(socket)); },
              [this](const std::string& cause) { warn_of_descriptors(cause); }),
          idle_timer_(loop), warning_pause_(loop) {
        if (options.hydra_listen) {
            auto listener = listen_on(*options.hydra_listen);
            hydra_address_ = listener.address;
            hydra_.emplace(loop, hub_, std::move(listener.socket));
        }
        if (options.http) {
            auto listener = listen_on(*options.http);
            http_address_ = listener.address;
            http_.emplace(loop, std::move(listener.socket),
                          http::make_site(resources.uri().secret, [this] { return hub_.core().status(); }));
        }
    }

    /// Returns the exit status, or nothing if another server has taken over.
    std::optional<int> run() {
        spdlog::info("rdv-server " RDV_VERSION " serves at {}{}, with {}", resources_.uri().where(),
                     resources_.requires_tls() ? " over TLS only" : "",
                     options_.state.empty() ? "no state" : "its state in " + in_quotes(options_.state));
        if (hydra_) {
            spdlog::info("it serves hydra clients at {}, without a secret", hydra_address_.text());
        }
        if (http_) {
            spdlog::info("it serves its page and metrics at http://{}/, without encryption", http_address_.text());
        }
        if (descriptor_limit_ < descriptors_for_most_jobs) {
            spdlog::warn("it may open only {} descriptors, and needs one for each host; see ulimit -n",
                         descriptor_limit_);
        }
        watch_idleness();
        update_takeover_guard();
        loop_.run_until([this] { return !ending_.empty() || hub_.stop_reason(); });
        acceptor_.reset();
        http_.reset();
        hub_.finish_storing();
        return shut_down();
    }

private:
    /// Refuse a takeover while members on other hosts still reach this server. The job that attempts it is then the one
    /// that is cut off.
    void update_takeover_guard() {
        if (auto* store = resources_.store()) {
            store->set_refuses_takeover(hub_.core().hears_member_on_other_host(host_name()));
            store->set_refuses_revival(hub_.core().has_waiting_calls());
            guard_timer_.start(std::chrono::seconds(1), [this] { update_takeover_guard(); });
        }
    }

    std::optional<int> shut_down() {
        const auto stop_reason = hub_.stop_reason();
        if (stop_reason && stop_reason->kind != Hub::StopReason::Kind::stop_requested) {
            spdlog::error("no longer serving: {}", stop_reason->text);
            hub_.suspend_streams("the server no longer serves: " + stop_reason->text);
            return stop_reason->kind == Hub::StopReason::Kind::deposed ? std::nullopt : std::optional(1);
        }
        const auto why = stop_reason ? stop_reason->text : "the server was stopped by " + ending_;
        spdlog::info("ending: {}", why);
        if (stop_reason || options_.state.empty()) {
            resources_.retire();
            hub_.retire_streams(why);
        } else {
            hub_.suspend_streams(why + " and keeps its state; waiting for it, or another, to serve again");
        }
        return 0;
    }

    void accept(Descriptor socket) {
        // Descriptors are handed out lowest first, so a high one means that nearly all are in use.
        if (static_cast<std::uint64_t>(socket.get()) + reserved_descriptors >= descriptor_limit_) {
            warn_of_descriptors(fmt::format("the limit is {} descriptors", descriptor_limit_));
        } else {
            grpc_.adopt(std::move(socket));
        }
    }

    void warn_of_descriptors(const std::string& cause) {
        if (!warning_pause_.pending()) {
            spdlog::warn("cannot take more connections: {}; clients will try again; see ulimit -n", cause);
            warning_pause_.start(std::chrono::minutes(1), [] {});
        }
    }

    void watch_idleness() {
        if (!options_.idle_exit) {
            return;
        }
        const auto left = *options_.idle_exit - hub_.idle_time();
        if (left.count() <= 0) {
            ending_ = "having no client for " + format_duration(*options_.idle_exit);
        } else {
            idle_timer_.start(left, [this] { watch_idleness(); });
        }
    }

    EventLoop& loop_;
    const Options& options_;
    Resources& resources_;
    std::string& ending_;
    std::uint64_t descriptor_limit_;
    Credentials credentials_;
    GrpcFront grpc_;
    Hub hub_;
    std::optional<Acceptor> acceptor_;
    Address hydra_address_;
    std::optional<HydraFront> hydra_;
    Address http_address_;
    std::optional<http::Listener> http_;
    Timer idle_timer_;
    Timer warning_pause_;
    Timer guard_timer_{loop_};
};

int serve_alone(EventLoop& loop, const Options& options, Resources& resources, Daemon& daemon, std::string& ending) {
    Service service(loop, options, resources, ending);
    resources.report_uri();
    daemon.serving();
    return service.run().value_or(0);
}

int serve_in_turns(EventLoop& loop, const Options& options, Resources& resources, Daemon& daemon, std::string& ending) {
    resources.report_uri();
    daemon.serving();
    for (;;) {
        if (!Standby(loop, resources).await_term(ending)) {
            return 0;
        }
        if (const auto status = Service(loop, options, resources, ending).run()) {
            return *status;
        }
        resources.end_term();
    }
}

} // namespace

int serve(const Options& options) {
    Daemon daemon(options);
    EventLoop loop;
    try {
        auto resources = std::make_unique<Resources>(loop, options);
        daemon.open_log();
        std::string ending;
        const SignalWatch signals(loop, {SIGINT, SIGTERM},
                                  [&](int signal) { ending = signal == SIGINT ? "SIGINT" : "SIGTERM"; });
        const int status = (options.etcd ? serve_in_turns : serve_alone)(loop, options, *resources, daemon, ending);
        resources.reset();
        // Returning would end the watch, and a signal could then kill a server that is already ending in order.
        std::exit(status);
    } catch (const EndlessTakeovers& error) {
        write_all(STDERR_FILENO, std::string(error.what()) + "\n");
        return Autostart::hopeless_status;
    } catch (const store::NotRevivable&) {
        return Autostart::not_revivable_status;
    } catch (const store::InUse&) {
        if (!options.autostart) {
            throw;
        }
        return 0;
    }
}

} // namespace rdv::server
