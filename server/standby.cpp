#include "server/standby.h"

#include <spdlog/spdlog.h>

#include "server/store/etcd/election.h"

namespace rdv::server {

Standby::Standby(EventLoop& loop, Resources& resources)
    : loop_(loop), resources_(resources), credentials_(credentials_of(resources.uri(), {})),
      grpc_(
          loop, resources.certificate(), resources.requires_tls(), credentials_.greeting,
          [] { return std::chrono::seconds(20); }, [this](std::unique_ptr<Wire> wire) { reject(std::move(wire)); }),
      acceptor_(loop, resources.listener(), [this](Descriptor socket) { grpc_.adopt(std::move(socket)); }) {
    grpc_.report_not_serving();
}

void Standby::reject(std::unique_ptr<Wire> wire) {
    const auto id = ++last_peer_;
    const Peer::Handlers handlers{.ended = [this, id] { peers_.erase(id); }};
    peers_.try_emplace(id, loop_, std::move(wire), credentials_, handlers)
        .first->second.reject("it stands by: " + resources_.election()->view().reason);
}

bool Standby::await_term(const std::string& ending) {
    std::string logged;
    for (;;) {
        etcd::Election::View view;
        loop_.run_until([&] {
            view = resources_.election()->view();
            // What differs from one attempt to the next, such as etcd's member, stands in brackets.
            const auto reason = view.reason.substr(0, view.reason.find(" ("));
            if (!view.leads && !view.retired && std::exchange(logged, reason) != reason) {
                spdlog::info("standing by: {}", view.reason);
            }
            return !ending.empty() || view.leads || view.retired;
        });
        if (view.retired) {
            spdlog::info("ending: the server was stopped with `rdv stop`");
            resources_.retire();
        }
        if (!ending.empty() || view.retired) {
            return false;
        }
        if (resources_.begin_term()) {
            return true;
        }
    }
}

} // namespace rdv::server
