#include "server/core/names/pairings.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::core {

void Pairings::pair(const v1::Request& request) {
    const auto& pair = request.pair();
    const auto& name = pair.place();
    const std::size_t side = pair.accepts() ? 1 : 0;
    const Turn turn{calls_.made_at(request), ++arrivals_};
    places_[name].sides.at(side).emplace(turn, Caller{id_of(request), pair.offer(), pair.route()});
    calls_.park(request, {.describe =
                              [this, name, side](bool) {
                                  const bool is_alone = places_.at(name).sides.at(1 - side).empty();
                                  return fmt::format("a program to {} at {}{}", side == 1 ? "connect" : "accept",
                                                     in_quotes(name), is_alone ? "" : "; one has come and is silent");
                              },
                          .withdraw =
                              [this, name, side, turn](auto, const auto&) {
                                  places_.at(name).sides.at(side).erase(turn);
                                  look_soon(name);
                              },
                          .resumed =
                              [this, name, side, turn] {
                                  auto& caller = places_.at(name).sides.at(side).at(turn);
                                  caller.question = {};
                                  caller.answered.reset();
                                  look_soon(name);
                              }});
    look_soon(name);
}

void Pairings::look_soon(const std::string& name) {
    places_.at(name).next_look = context_.agenda.after({}, [this, name] { look(name); });
}

void Pairings::ask(const std::string& name, Caller& caller) {
    caller.asked = context_.now();
    caller.asked_after = arrivals_;
    caller.answered.reset();
    caller.question = leases_.ask(caller.call.lease, [this, name, &caller] {
        caller.answered = context_.now();
        look_soon(name);
    });
}

Pairings::Queue::iterator Pairings::next_present(const std::string& name, Queue& queue) {
    bool passed_over = false;
    bool awaits_answer = false;
    for (auto next = queue.begin(); next != queue.end(); ++next) {
        auto& caller = next->second;
        if (leases_.stream_of(caller.call.lease) == 0) {
            continue;
        }
        if (!caller.question) {
            ask(name, caller);
        }
        if (caller.answered) {
            if (!awaits_answer) {
                return next;
            }
        } else if (context_.now() >= caller.asked + patience) {
            passed_over = true;
        } else if (!std::exchange(awaits_answer, true)) {
            places_.at(name).next_look = context_.agenda.at(caller.asked + patience, [this, name] { look(name); });
        }
        // Once one has been passed over all the rest are asked, so that their delays do not add up.
        if (awaits_answer && !passed_over) {
            break;
        }
    }
    return queue.end();
}

void Pairings::look(const std::string& name) {
    auto& [connectors, acceptors] = places_.at(name).sides;
    while (!connectors.empty() && !acceptors.empty()) {
        const auto connector = next_present(name, connectors);
        const auto acceptor = next_present(name, acceptors);
        if (connector == connectors.end() || acceptor == acceptors.end()) {
            return;
        }
        const auto last_arrival = std::max(connector->first.second, acceptor->first.second);
        bool in_doubt = false;
        for (auto* caller : {&connector->second, &acceptor->second}) {
            if (caller->asked_after < last_arrival ||
                caller->answered < context_.now() - context_.settings.heartbeat()) {
                ask(name, *caller);
                in_doubt = true;
            }
        }
        if (!in_doubt) {
            introduce(connector->second, acceptor->second);
            connectors.erase(connector);
            acceptors.erase(acceptor);
        }
    }
    if (connectors.empty() && acceptors.empty()) {
        places_.erase(name);
    }
}

void Pairings::introduce(const Caller& connector, const Caller& acceptor) {
    if (connector.route != acceptor.route) {
        const auto side = [this](const Caller& caller) {
            return fmt::format("{}, uses {}", describe(leases_.client(caller.call.lease)), in_quotes(caller.route));
        };
        calls_.answer_once(
            std::array{connector.call, acceptor.call},
            error_body(v1::Error::MISMATCH,
                       fmt::format("the side that accepts, {}, but the side that connects, {}; they "
                                   "cannot be connected unless both use the same MPI, started in the same way",
                                   side(acceptor), side(connector))));
        return;
    }
    for (const auto& [caller, partner] : {std::pair(&connector, &acceptor), std::pair(&acceptor, &connector)}) {
        v1::Reply reply;
        reply.mutable_partner()->set_lease(partner->call.lease);
        reply.mutable_partner()->set_offer(partner->offer);
        calls_.answer_once(caller->call, to_body(reply));
    }
}

} // namespace rdv::core
