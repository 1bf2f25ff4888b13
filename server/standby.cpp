#include "server/standby.h"

#include <csignal>

#include <spdlog/spdlog.h>

#include "server/store/etcd/election.h"

namespace rdv::server {

Standby::Standby(EventLoop& loop, Premises& premises)
    : loop_(loop), premises_(premises), credentials_(credentials_of(premises.uri(), {})),
      grpc_(loop, certificate_pem(premises.uri().certificate), premises.tls_key(), std::chrono::seconds(20),
            [this](std::unique_ptr<Wire> wire) { turn_away(std::move(wire)); }),
      acceptor_(loop, premises.listener(), [this](Descriptor socket) { grpc_.adopt(std::move(socket)); }),
      signals_(loop, {SIGINT, SIGTERM}, [this](int) { signalled_ = true; }) {
    grpc_.report_not_serving();
}

void Standby::turn_away(std::unique_ptr<Wire> wire) {
    const auto id = ++last_caller_;
    const Peer::Handlers handlers{.ended = [this, id] { callers_.erase(id); }};
    callers_.try_emplace(id, loop_, std::move(wire), credentials_, handlers)
        .first->second.turn_away("it stands by: " + premises_.election()->view().reason);
}

bool Standby::await_term() {
    std::string logged;
    for (;;) {
        etcd::Election::View view;
        loop_.run_until([&] {
            view = premises_.election()->view();
            // What differs from one attempt to the next, such as etcd's member, stands in brackets.
            const auto reason = view.reason.substr(0, view.reason.find(" ("));
            if (!view.leads && !view.retired && std::exchange(logged, reason) != reason) {
                spdlog::info("standing by: {}", view.reason);
            }
            return signalled_ || view.leads || view.retired;
        });
        if (view.retired) {
            spdlog::info("ending: the server was stopped with `rdv stop`");
            premises_.give_up();
        }
        if (signalled_ || view.retired) {
            return false;
        }
        if (premises_.begin_term()) {
            return true;
        }
    }
}

} // namespace rdv::server
