#include "server/core/names/pairings.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::core {
namespace {

/// A program may work for a while between two accepts, and its count of those who have come is to outlast that.
constexpr std::chrono::minutes idle_place_lasts{10};
constexpr std::size_t most_places_with_idle = 4096;
constexpr std::size_t kept_connectors = 4;

} // namespace

void Pairings::pair(const v1::Request& request) {
    const auto& pair = request.pair();
    const auto& name = pair.place();
    const std::size_t side = pair.accepts() ? 1 : 0;
    const Turn turn{calls_.made_at(request), ++arrivals_};
    places_[name].sides.at(side).emplace(turn, Waiter{id_of(request), pair.offer(), pair.route()});
    calls_.park(request, {.describe =
                              [this, name, side](bool) {
                                  const bool is_alone = places_.at(name).sides.at(1 - side).empty();
                                  return fmt::format("a program to {} at {}{}", side == 1 ? "connect" : "accept",
                                                     in_quotes(name), is_alone ? "" : "; one has come and is silent");
                              },
                          .withdraw =
                              [this, name, side, turn](auto, const auto&) {
                                  places_.at(name).sides.at(side).erase(turn);
                                  match_soon(name);
                              },
                          .resumed =
                              [this, name, side, turn] {
                                  auto& waiter = places_.at(name).sides.at(side).at(turn);
                                  waiter.question = {};
                                  waiter.answered.reset();
                                  match_soon(name);
                              }});
    match_soon(name);
}

void Pairings::match_soon(const std::string& name) {
    places_.at(name).next_match = context_.agenda.after({}, [this, name] { match(name); });
}

void Pairings::ask(const std::string& name, Waiter& waiter) {
    waiter.asked = context_.now();
    waiter.asked_after = arrivals_;
    waiter.answered.reset();
    waiter.question = leases_.ask(waiter.call.lease, [this, name, &waiter] {
        waiter.answered = context_.now();
        match_soon(name);
    });
}

Pairings::Queue::iterator Pairings::next_present(const std::string& name, Queue& queue) {
    bool passed_over = false;
    bool awaits_answer = false;
    for (auto next = queue.begin(); next != queue.end(); ++next) {
        auto& waiter = next->second;
        if (leases_.stream_of(waiter.call.lease) == 0) {
            continue;
        }
        if (!waiter.question) {
            ask(name, waiter);
        }
        if (waiter.answered) {
            if (!awaits_answer) {
                return next;
            }
        } else if (context_.now() >= waiter.asked + roll_call_timeout) {
            passed_over = true;
        } else if (!std::exchange(awaits_answer, true)) {
            places_.at(name).next_match =
                context_.agenda.at(waiter.asked + roll_call_timeout, [this, name] { match(name); });
        }
        // Once one waiter has timed out, ask all the others at once, so that their timeouts do not add up.
        if (awaits_answer && !passed_over) {
            break;
        }
    }
    return queue.end();
}

void Pairings::match(const std::string& name) {
    auto& place = places_.at(name);
    auto& [connectors, acceptors] = place.sides;
    while (!connectors.empty() && !acceptors.empty()) {
        const auto connector = next_present(name, connectors);
        const auto acceptor = next_present(name, acceptors);
        if (connector == connectors.end() || acceptor == acceptors.end()) {
            return;
        }
        const auto last_arrival = std::max(connector->first.second, acceptor->first.second);
        bool asked_again = false;
        for (auto* waiter : {&connector->second, &acceptor->second}) {
            if (waiter->asked_after < last_arrival ||
                waiter->answered < context_.now() - context_.settings.heartbeat()) {
                ask(name, *waiter);
                asked_again = true;
            }
        }
        if (!asked_again) {
            pair_up(place, connector->second, acceptor->second);
            connectors.erase(connector);
            acceptors.erase(acceptor);
        }
    }
    if (!connectors.empty() || !acceptors.empty()) {
        return;
    }
    if (place.pairs == 0 || places_.size() > most_places_with_idle) {
        places_.erase(name);
    } else {
        place.next_match = context_.agenda.after(idle_place_lasts, [this, name] { places_.erase(name); });
    }
}

void Pairings::report(v1::Status& status) const {
    for (const auto& [name, place] : places_) {
        const auto& [connectors, acceptors] = place.sides;
        if (connectors.empty() && acceptors.empty()) {
            continue;
        }
        const auto& [turn, first] = *(acceptors.empty() ? connectors : acceptors).begin();
        auto& port = *status.add_ports();
        port.set_place(name);
        port.set_accepting(static_cast<std::uint32_t>(acceptors.size()));
        port.set_connecting(static_cast<std::uint32_t>(connectors.size()));
        *port.mutable_first_waiter() = leases_.client(first.call.lease);
        port.set_waiting_since_ms(to_ms(turn.first));
        port.set_connected(place.pairs);
        port.mutable_last_connected()->Assign(place.last_connectors.begin(), place.last_connectors.end());
    }
}

void Pairings::pair_up(Place& place, const Waiter& connector, const Waiter& acceptor) {
    if (connector.route != acceptor.route) {
        const auto side = [this](const Waiter& waiter) {
            return fmt::format("{}, uses {}", describe(leases_.client(waiter.call.lease)), in_quotes(waiter.route));
        };
        calls_.answer_once(
            std::array{connector.call, acceptor.call},
            error_body(v1::Error::MISMATCH,
                       fmt::format("the side that accepts, {}, but the side that connects, {}; they "
                                   "cannot be connected unless both use the same MPI, started in the same way",
                                   side(acceptor), side(connector))));
        return;
    }
    ++place.pairs;
    place.last_connectors.push_back(leases_.client(connector.call.lease));
    if (place.last_connectors.size() > kept_connectors) {
        place.last_connectors.erase(place.last_connectors.begin());
    }
    for (const auto& [waiter, partner] : {std::pair(&connector, &acceptor), std::pair(&acceptor, &connector)}) {
        v1::Reply reply;
        reply.mutable_partner()->set_lease(partner->call.lease);
        reply.mutable_partner()->set_offer(partner->offer);
        calls_.answer_once(waiter->call, to_body(reply));
    }
}

} // namespace rdv::core
