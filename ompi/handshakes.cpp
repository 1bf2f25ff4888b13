#include "ompi/handshakes.h"

#include <array>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::ompi {
namespace {

struct StepKeys {
    Swap::Step step;
    std::string_view acceptors;
    std::string_view connectors;
};

constexpr std::array keys_of_steps{StepKeys{Swap::Step::members, ":accept", ":connect"},
                                   StepKeys{Swap::Step::context, ":nextcid:recv:", ":nextcid:send:"},
                                   StepKeys{Swap::Step::activation, ":activate:recv:", ":activate:send:"}};

} // namespace

void Handshakes::found_port(const std::string& port, std::uint64_t publisher) {
    constexpr std::size_t most_ports = 1024;
    std::erase_if(found_ports_, [&](const auto& found) { return found.first == port; });
    if (publisher != 0) {
        found_ports_.emplace_back(port, publisher);
    }
    if (found_ports_.size() > most_ports) {
        found_ports_.pop_front();
    }
}

bool Handshakes::defer_publish(Requester requester, std::string_view key, std::string value) {
    const auto stem = key.substr(0, key.find_last_not_of("0123456789") + 1);
    const auto number = key.substr(stem.size());
    for (const auto& [step, acceptors, connectors] : keys_of_steps) {
        const bool accepts = stem.ends_with(acceptors);
        if ((!accepts && !stem.ends_with(connectors)) || number.empty() != (step == Swap::Step::members)) {
            continue;
        }
        const auto port = stem.substr(0, stem.size() - (accepts ? acceptors : connectors).size());
        auto wanted_key = fmt::format("{}{}{}", port, accepts ? connectors : acceptors, number);
        // A port is text that a user may have mangled, and a place must be UTF-8.
        auto place = printable(fmt::format("rdv/port/{}{}{}", port, acceptors, number));
        deferred_[{requester, std::move(wanted_key)}] = {std::string(port), step, accepts, std::move(place),
                                                         std::move(value)};
        return true;
    }
    return false;
}

std::optional<Swap> Handshakes::begin(Requester requester, std::string_view wanted_key) {
    auto deferred = deferred_.extract({requester, std::string(wanted_key)});
    if (!deferred) {
        return std::nullopt;
    }
    auto swap = std::move(deferred.mapped());
    if (swap.step != Swap::Step::members) {
        const Side side{swap.port, swap.accepts};
        swap.abandoned = failures_.contains(side);
        if (const auto partner = partners_.find(side); partner != partners_.end()) {
            swap.partner = partner->second;
        }
        if (swap.step == Swap::Step::activation) {
            partners_.erase(side);
        }
    } else if (!swap.accepts) {
        for (const auto& [port, publisher] : found_ports_) {
            swap.partner = port == swap.port ? publisher : swap.partner;
        }
    }
    return swap;
}

void Handshakes::succeeded(const Swap& swap, std::uint64_t partner) {
    if (swap.step == Swap::Step::members) {
        partners_[{swap.port, swap.accepts}] = partner;
        failures_.erase({swap.port, swap.accepts});
    }
}

Handshakes::Reaction Handshakes::failed(const Swap& swap, SwapFailure failure) {
    auto notice =
        fmt::format("could not connect: {}; there is no connection on port {}", failure.message, in_quotes(swap.port));
    if (swap.step == Swap::Step::members) {
        return {std::move(notice), std::nullopt};
    }
    // Open MPI ignores an error in the later steps: the root would retry for ever, while its other ranks wait for it.
    // Answering with the root's own value lets all of them finish.
    failures_[{swap.port, swap.accepts}] = std::move(failure);
    return {std::move(notice), swap.offer};
}

std::optional<SwapFailure> Handshakes::take_failure(const std::string& port, bool accepts) {
    auto failure = failures_.extract({port, accepts});
    return failure ? std::optional(std::move(failure.mapped())) : std::nullopt;
}

} // namespace rdv::ompi
