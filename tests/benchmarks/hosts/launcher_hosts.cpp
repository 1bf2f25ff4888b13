// Simulated launchers. Each has its own connection, and uses the launcher's request to join, its link to the step and
// its exchange of endpoints. Only the ranks are made up: no process is started.
//
// The amount of the step "connect" is how many hosts dial at a time, with 0 for all. That of a step that starts the
// program is the mean number of ranks on a host. With RDV_SUBMISSION the hosts are the elements of that submission's
// job array 1 under Slurm. The step "publish" publishes so many names, one in each 200 ms.
#include <deque>

#include <fmt/core.h>

#include "launcher/node/joining.h"
#include "launcher/pmix/endpoints.h"
#include "support/text.h"
#include "tests/benchmarks/hosts/linked_hosts.h"

namespace rdv::bench {
namespace {

using launch::EndpointExchange;
using launch::Rank;

constexpr std::uint32_t peers_per_host = 16;

/// From a quarter of the mean to nearly twice it. Two neighbours have twice the mean together.
std::uint32_t ranks_of(std::uint32_t host, std::uint32_t mean) {
    const auto spread = static_cast<std::uint32_t>(std::hash<std::string>()(std::to_string(host / 2)) % mean * 3 / 4);
    return host % 2 == 0 ? mean + spread : mean - spread;
}

v1::Client process_on(std::uint32_t host, std::uint32_t pid) {
    v1::Client client;
    client.set_host(fmt::format("node{}", host));
    client.set_pid(pid);
    client.set_program("solver");
    return client;
}

struct Launcher {
    Launcher(const std::shared_ptr<Transport>& transport, const std::string& uri, std::uint32_t host)
        : number(host), server(transport, uri), lease(server, process_on(host, 1)) {}

    std::uint32_t number;
    ServerLink server;
    Lease lease;
    std::optional<Lease> place_in_line;
    std::unique_ptr<launch::StepLink> link;
    std::unique_ptr<launch::Endpoints> endpoints;
};

class Launchers {
public:
    explicit Launchers(const Plan& plan) : plan_(plan), transport_(std::make_shared<Transport>(loop_)) {}

    void run(const Step& step) {
        static const std::map<std::string, EndpointExchange> starts{{"start-all", EndpointExchange::all},
                                                                    {"start-on-demand", EndpointExchange::on_demand}};
        step_ = step;
        if (step.name == "publish") {
            publish_names();
            return;
        }
        unfinished_ = plan_.count;
        for (std::uint32_t index = 0; index < plan_.count; ++index) {
            if (step.name == "connect") {
                if (step.amount == 0 || index < step.amount) {
                    connect_next();
                }
            } else if (step.name == "fetch") {
                fetch_peers(launchers_.at(index));
            } else {
                join(launchers_.at(index), starts.at(step.name));
            }
        }
        loop_.run_until([this] { return unfinished_ == 0; });
    }

    [[nodiscard]] EventLoop& loop() { return loop_; }

private:
    static void call(Launcher& launcher, v1::Request request, OnReply on_reply) {
        launcher.lease.send(std::move(request), [&launcher, on_reply = std::move(on_reply)](const v1::Reply& reply) {
            if (reply.has_error()) {
                fail(fmt::format("host {}: {}", launcher.number, reply.error().message()));
            }
            on_reply(reply);
        });
    }

    [[nodiscard]] std::string endpoint_of(std::uint32_t host, Rank rank) const {
        return fmt::format("{}{:08x}", plan_.endpoints[host], rank);
    }

    void publish_names() {
        Timer pause(loop_);
        for (std::uint32_t name = 0; name < step_.amount; ++name) {
            v1::Request request;
            request.mutable_publish()->set_name(fmt::format("{}-{}-{}", step_.number, plan_.first, name));
            call(launchers_.front(), std::move(request), [](const v1::Reply& /*reply*/) {});
            pause.start(std::chrono::milliseconds(200), [] {});
            loop_.run_until([&] { return !pause.pending(); });
        }
    }

    /// As a submitted job's launcher does, it waits in line to supervise on its own connection.
    static void act_as_submitted(Launcher& launcher, v1::JoinGroup& join) {
        join.mutable_job()->set_submitted(true);
        join.mutable_job()->set_scheduler("slurm");
        join.mutable_job()->set_scheduler_job(std::to_string(1000 + launcher.number));
        v1::Request request;
        request.mutable_supervise()->set_group(join.name());
        request.mutable_supervise()->set_id(join.job().submission());
        launcher.place_in_line.emplace(launcher.server).send(std::move(request));
    }

    void connect_next() {
        const auto connected = static_cast<std::uint32_t>(launchers_.size());
        if (connected == plan_.count) {
            return;
        }
        auto& launcher = launchers_.emplace_back(transport_, plan_.server, plan_.first + connected);
        v1::Request request;
        request.mutable_lookup()->set_name("serving");
        call(launcher, std::move(request), [this](const v1::Reply& /*reply*/) {
            --unfinished_;
            connect_next();
        });
    }

    void join(Launcher& launcher, EndpointExchange exchange) {
        auto request = join_request_;
        // Thousands of hosts would each print the news of the gathering.
        request.set_report_progress(false);
        request.mutable_join_group()->set_name(fmt::format("hosts{}", step_.number));
        request.mutable_join_group()->set_jobs(plan_.hosts());
        auto& job = *request.mutable_join_group()->mutable_job();
        job.set_ranks(ranks_of(launcher.number, step_.amount));
        job.set_index(launcher.number);
        job.set_machine(fmt::format("machine{}", launcher.number));
        job.clear_addresses();
        job.add_addresses(fmt::format("10.20.{}.{}", launcher.number / 256, launcher.number % 256));
        if (!job.submission().empty()) {
            act_as_submitted(launcher, *request.mutable_join_group());
        }
        call(launcher, std::move(request), [this, &launcher, exchange](const v1::Reply& seated) {
            v1::Request await;
            await.mutable_await_step()->set_group_id(seated.seat().group_id());
            call(launcher, await, [this, &launcher, exchange, await](const v1::Reply& reply) mutable {
                await.mutable_await_step()->set_after(reply.assignment().plan().sequence());
                call(launcher, std::move(await), [](const v1::Reply& /*reply*/) { fail("the group has ended"); });
                set_up(launcher, reply.assignment(), exchange);
            });
        });
    }

    void set_up(Launcher& launcher, const v1::Assignment& assignment, EndpointExchange exchange) {
        launcher.link = std::make_unique<launch::StepLink>(
            launcher.lease, assignment, [](const v1::Failure& failure) { fail(failure.ShortDebugString()); });
        auto& link = *launcher.link;
        if (link.part() != launcher.number || link.ranks() != ranks_of(launcher.number, step_.amount) ||
            link.layout().size() != plan_.hosts() * step_.amount) {
            fail(fmt::format("host {} got part {}, with {} of {} ranks", launcher.number, link.part(), link.ranks(),
                             link.layout().size()));
        }
        launcher.endpoints = std::make_unique<launch::Endpoints>(
            link, exchange, [this, &launcher](Rank rank, auto done) { done(endpoint_of(launcher.number, rank)); });
        v1::Request follow;
        follow.mutable_follow_step()->set_step_id(link.id());
        follow.mutable_follow_step()->set_known_revision(0);
        call(launcher, follow, [&launcher, follow](const v1::Reply& reply) mutable {
            follow.mutable_follow_step()->set_known_revision(reply.step().revision());
            call(launcher, std::move(follow), [](const v1::Reply& news) { fail(news.ShortDebugString()); });
        });
        launch::wire::Setup setup;
        setup.set_program(fingerprint("solver"));
        link.gather("setup", setup.SerializeAsString(),
                    [this, &launcher](const auto& /*entries*/) { wire_up(launcher); });
    }

    void wire_up(Launcher& launcher) {
        auto& link = *launcher.link;
        v1::ReportStep started;
        std::string own;
        for (Rank rank = link.first_rank(); rank < link.first_rank() + link.ranks(); ++rank) {
            *started.add_ranks() = process_on(launcher.number, rank + 2);
            own += endpoint_of(launcher.number, rank);
        }
        link.report(std::move(started));
        launcher.endpoints->watch_for_announcement();
        launcher.endpoints->fence(own, [this, &launcher, own](const std::optional<std::string>& all) {
            all == own ? fetch_peers(launcher) : find_peers(launcher, all.value_or(""));
        });
    }

    /// Spread over the world, and others in each step.
    [[nodiscard]] std::vector<Rank> peers_of(const Launcher& launcher) const {
        const auto& layout = launcher.link->layout();
        std::vector<Rank> peers;
        for (std::uint32_t peer = 0; peer < peers_per_host; ++peer) {
            const auto host = (launcher.number + step_.number + peer * plan_.hosts() / peers_per_host) % plan_.hosts();
            peers.push_back(layout.first_rank(host) + launcher.number % layout.ranks(host));
        }
        return peers;
    }

    void check(const Launcher& launcher, Rank peer, std::string_view got) const {
        const auto host = launcher.link->layout().part_of(peer);
        if (got != endpoint_of(host, peer)) {
            fail(fmt::format("host {} received wrong endpoints for host {}", launcher.number, host));
        }
    }

    void find_peers(const Launcher& launcher, std::string_view all) {
        const auto size = endpoint_of(0, 0).size();
        for (const auto peer : peers_of(launcher)) {
            check(launcher, peer, all.substr(peer * size, size));
        }
        --unfinished_;
    }

    void fetch_peers(Launcher& launcher) {
        launcher.endpoints->announce();
        const auto missing = std::make_shared<std::uint32_t>(peers_per_host);
        for (const auto peer : peers_of(launcher)) {
            launcher.endpoints->fetch(launcher.link->world(), peer, [this, &launcher, peer, missing](const auto& got) {
                check(launcher, peer, got.value_or(""));
                unfinished_ -= --*missing == 0 ? 1 : 0;
            });
        }
    }

    const Plan& plan_;
    const v1::Request join_request_ = launch::join_request({});
    EventLoop loop_;
    std::shared_ptr<Transport> transport_;
    std::deque<Launcher> launchers_;
    Step step_;
    std::size_t unfinished_ = 0;
};

} // namespace
} // namespace rdv::bench

int main(int argc, char** argv) {
    return rdv::bench::play<rdv::bench::Launchers>(argc, argv);
}
