// Simulated hosts that talk to rdv-server through the agent's own link, each on a connection of its own.
#include <deque>

#include <fmt/core.h>

#include "tests/benchmarks/hosts/linked_hosts.h"
#include "transport/fence_result.h"
#include "transport/link.h"

namespace rdv::bench {
namespace {

struct Host {
    Host(Transport& transport, const std::string& uri, std::uint32_t host_number)
        : number(host_number), link(transport, uri, [](const std::string& notice) { std::cerr << notice << "\n"; }) {}

    std::uint32_t number;
    Link link;
    std::uint64_t lease = random_id();
    std::uint64_t last_call = 0;
};

class Hosts {
public:
    explicit Hosts(const Plan& plan) : plan_(plan), transport_(loop_) {
        for (auto number = plan.first; number < plan.first + plan.count; ++number) {
            hosts_.emplace_back(transport_, plan.server, number);
        }
    }

    void run(const Step& step) {
        using Part = void (Hosts::*)(Host&, const Step&);
        static const std::map<std::string, Part> parts{{"connect", &Hosts::connect},
                                                       {"packed", &Hosts::wire_up},
                                                       {"unpacked", &Hosts::wire_up},
                                                       {"names", &Hosts::publish_names},
                                                       {"waiters", &Hosts::wait_for_names}};
        const auto part = parts.find(step.name);
        if (part == parts.end()) {
            fail("there is no step " + step.name);
        }
        for (auto& host : hosts_) {
            (this->*part->second)(host, step);
        }
        loop_.run_until([this] { return open_calls_ == 0; });
    }

    [[nodiscard]] EventLoop& loop() { return loop_; }

private:
    void call(Host& host, v1::Request request, Link::OnReply on_reply = {}) {
        const auto id = ++host.last_call;
        request.set_lease(host.lease);
        request.set_id(id);
        ++open_calls_;
        host.link.call(std::move(request), [this, &host, id, on_reply = std::move(on_reply)](const v1::Reply& reply) {
            if (reply.has_error()) {
                fail(fmt::format("host {}: {}", host.number, reply.error().message()));
            }
            host.link.settle(host.lease, id);
            --open_calls_;
            if (on_reply) {
                on_reply(reply);
            }
        });
    }

    void publish(Host& host, const std::string& name) {
        v1::Request request;
        request.mutable_publish()->set_name(fmt::format("{}/{}", name, host.number));
        request.mutable_publish()->set_value(plan_.endpoints[host.number]);
        call(host, std::move(request));
    }

    void look_up(Host& host, const std::string& name, std::uint32_t owner, bool wait) {
        v1::Request request;
        request.mutable_lookup()->set_name(fmt::format("{}/{}", name, owner));
        request.mutable_lookup()->set_wait(wait);
        call(host, std::move(request), [this, &host, owner](const v1::Reply& reply) {
            if (reply.value() != plan_.endpoints[owner]) {
                fail(fmt::format("host {} received wrong endpoints for host {}", host.number, owner));
            }
        });
    }

    void fence(Host& host, const Step& step, const std::string& data, Link::OnReply on_reply) {
        v1::Request request;
        auto& enter = *request.mutable_enter_fence();
        enter.set_name("wire-up");
        enter.set_size(plan_.hosts());
        enter.set_round(step.number);
        auto& entry = *enter.add_entries();
        entry.set_rank(host.number);
        entry.set_data(data);
        call(host, std::move(request), std::move(on_reply));
    }

    void connect(Host& host, const Step& /*step*/) {
        v1::Client client;
        client.set_host(fmt::format("node{}", host.number));
        client.set_pid(static_cast<std::uint32_t>(::getpid()));
        client.set_program("rdv_hosts");
        host.link.open_lease(host.lease, client);
        // The cheapest call that shows the lease to be open.
        v1::Request request;
        request.mutable_lookup()->set_name("serving");
        call(host, std::move(request));
    }

    void wire_up(Host& host, const Step& step) {
        fence(host, step, plan_.endpoints[host.number], [this, &host, &step](const v1::Reply& reply) {
            Receipt receipt(plan_, host.number, step.amount);
            std::uint32_t sender = 0;
            if (step.unpacks()) {
                for_each_entry(reply.fence(), [&](std::string_view entry) { receipt.take(sender++, entry); });
            } else {
                for (const auto count = count_entries(reply.fence()); sender < count; ++sender) {
                    receipt.take_unopened(sender);
                }
            }
            receipt.check_is_whole();
        });
    }

    void publish_names(Host& host, const Step& step) {
        for (std::uint32_t i = 0; i < step.amount; ++i) {
            const auto name = fmt::format("name{}", i);
            publish(host, name);
            look_up(host, name, host.number, false);
        }
    }

    /// Every lookup is waiting before its name is published, because a host enters the fence behind its lookups.
    void wait_for_names(Host& host, const Step& step) {
        for (std::uint32_t i = 0; i < step.amount; ++i) {
            look_up(host, "awaited", (host.number + i) % plan_.hosts(), true);
        }
        fence(host, step, "", [this, &host](const v1::Reply&) { publish(host, "awaited"); });
    }

    static std::uint32_t count_entries(const v1::FenceResult& fence) {
        auto count = static_cast<std::uint32_t>(fence.data_size());
        for (const auto& block : fence.blocks()) {
            count += block.count();
        }
        return count;
    }

    const Plan& plan_;
    EventLoop loop_;
    Transport transport_;
    std::deque<Host> hosts_;
    std::size_t open_calls_ = 0;
};

} // namespace
} // namespace rdv::bench

int main(int argc, char** argv) {
    return rdv::bench::play<rdv::bench::Hosts>(argc, argv);
}
