// Open MPI's accept and connect are a handshake between two roots. In each of its steps a root publishes a value that
// is to be read once, and then looks up the other root's:
//
//   step        the acceptor's key      the connector's key
//   members     PORT:accept             PORT:connect
//   context     PORT:nextcid:recv:N     PORT:nextcid:send:N      (as often as it takes to find a free context)
//   activation  PORT:activate:recv:N    PORT:activate:send:N
//
// Here the publish and the lookup become one swap, so that nothing is left behind when a side dies. The caller takes
// each swap to the server: the first as a Pair, which queues connectors, and the others as a fence of two.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace rdv::ompi {

struct Swap {
    enum class Step { members, context, activation };

    std::string port;
    Step step = Step::members;
    bool accepts = false;
    /// The name of the Pair's place, or of the fence, which the acceptor enters as rank 0.
    std::string place;
    std::string offer;
    /// The lease that the swap depends on: the other root's, or before that is found, that of the port's publisher.
    std::optional<std::uint64_t> partner{};
    /// An earlier step has failed, so answer with `offer` and do not call the server.
    bool abandoned = false;
};

struct SwapFailure {
    /// An rdv_status, which is also an rdv.v1.Error.Code.
    int code = 0;
    std::string message;
};

/// The handshakes that one process, or the ranks of one launcher, are in.
class Handshakes {
public:
    /// Identifies who publishes and then looks up: a rank in the launcher, or a thread in the bridge.
    using Requester = std::uint64_t;

    struct Reaction {
        /// For the user.
        std::string notice;
        /// Nothing: the lookup fails, and the call with it. Otherwise it is too late for that. A caller that asks for
        /// take_failure afterwards has the lookup return this. Any other ends the rank, whose partner may still be
        /// there and would wait for ever.
        std::optional<std::string> answer;
    };

    /// A lookup of a service has returned `port`. A connect to it waits only as long as the lease `publisher` lasts,
    /// unless that is 0.
    void found_port(const std::string& port, std::uint64_t publisher);

    /// Keeps a value that is published to be read once, until the matching lookup. False if `key` is not part of a
    /// handshake.
    [[nodiscard]] bool defer_publish(Requester requester, std::string_view key, std::string value);
    /// Turns a waiting lookup into a swap. Returns nothing unless the same requester has published the value that goes
    /// with `wanted_key`.
    [[nodiscard]] std::optional<Swap> begin(Requester requester, std::string_view wanted_key);

    void succeeded(const Swap& swap, std::uint64_t partner);
    [[nodiscard]] Reaction failed(const Swap& swap, SwapFailure failure);
    /// Returns the failure of the handshake that has just ended, which Open MPI reports as a success.
    [[nodiscard]] std::optional<SwapFailure> take_failure(const std::string& port, bool accepts);

private:
    /// A port, and whether this is its acceptor. One launcher may serve both sides.
    using Side = std::pair<std::string, bool>;

    /// The deferred publishes, by the requester and the key that it will look up.
    std::map<std::pair<Requester, std::string>, Swap> deferred_;
    /// The latest ports that were looked up, with their publishers.
    std::deque<std::pair<std::string, std::uint64_t>> found_ports_;
    std::map<Side, std::uint64_t> partners_;
    std::map<Side, SwapFailure> failures_;
};

} // namespace rdv::ompi
