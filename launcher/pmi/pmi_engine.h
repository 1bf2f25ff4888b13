// The server's side of the PMI-1 (Flux RFC 13) and PMI-2 wire protocols, for the ranks of one job.
// It takes what a rank sent and returns what is to be done; it sees no descriptor and no server.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "launcher/placement/layout.h"
#include "launcher/pmi/barriers.h"
#include "launcher/pmi/key_space.h"
#include "launcher/pmi/pmi2_wire.h"
#include "launcher/pmi/spawn_command.h"

namespace rdv::launch {

namespace pmi {

// `rank` counts within the job.
struct Send {
    Rank rank;
    std::string line;
};
struct Initialized {
    Rank rank;
};
struct Finalized {
    Rank rank;
};
/// All ranks have finalized. Send `answer`, the last one's, once those of the other jobs have too.
struct LastFinalize {
    Send answer;
};
struct Aborted {
    Rank rank;
    int status;
    std::string message;
};
/// The rank broke the protocol, and is not listened to again.
struct Violation {
    Rank rank;
    std::string what;
};
/// The rank has been told that `what` is not served.
struct Refused {
    Rank rank;
    std::string what;
};
/// All the job's members of a barrier are in it. Answer with PmiEngine::release_barrier.
struct Barrier {
    std::string puts;
    BarrierGroup group{};
};
/// Answer with name_answer.
struct NameCall {
    enum class Verb { publish, lookup, unpublish };
    Rank rank;
    Verb verb;
    std::string name;
    std::string port;
    std::optional<Pmi2Message> pmi2_request{};
};

/// Answer with spawn_answer.
struct Spawn {
    Rank rank;
    wire::SpawnRequest request;
    std::optional<Pmi2Message> pmi2_request{};
};

using Effect =
    std::variant<Send, Initialized, Finalized, LastFinalize, Aborted, Violation, Refused, Barrier, NameCall, Spawn>;
using Effects = std::vector<Effect>;

/// `port` is what a lookup found.
[[nodiscard]] Send name_answer(const NameCall& call, bool succeeded, std::string_view port = {});
/// `world` is the children's; empty if they have not started.
[[nodiscard]] Send spawn_answer(const Spawn& spawn, const std::string& world);

} // namespace pmi

class PmiEngine {
public:
    static constexpr std::size_t value_bytes = pmi::KeySpace::value_bytes;
    /// How many answers one rank may wait for. Each of its threads waits for one.
    static constexpr std::size_t most_waits = 1024;
    static constexpr std::size_t line_bytes = 65536;

    PmiEngine(std::string world, const Layout& layout, std::uint32_t part);

    /// For MPI_APPNUM, which is 0 otherwise.
    void set_app(Rank rank, std::uint32_t app) { clients_.at(rank).app = app; }
    /// MPI_UNIVERSE_SIZE, which is the world's size otherwise.
    void set_universe(std::uint32_t universe) { universe_ = universe; }
    void set_spawned(bool is_spawned) { is_spawned_ = is_spawned; }
    /// For what a parent has put in the key space of the ranks that it spawns.
    void preput(const std::string& key, const std::string& value) { keys_.preset(key, value); }

    /// `bytes` may hold any part of any number of requests.
    [[nodiscard]] pmi::Effects receive(Rank rank, std::string_view bytes);
    /// Takes Barrier.puts of every job in the barrier, and the name of its group.
    [[nodiscard]] pmi::Effects release_barrier(const std::vector<std::string>& puts, const std::string& name = {});

private:
    struct Client {
        std::string unfinished_line;
        std::uint32_t app = 0;
        bool speaks_pmi2 = false;
        std::size_t waits = 0;
        pmi::SpawnReader spawn;
        bool broken = false;
    };

    struct OpenBarrier {
        /// With its request, if a rank speaks PMI-2.
        std::map<Rank, std::optional<pmi::Pmi2Message>> entered;
        // These two are set once all are in. The group then lists only the other parts.
        pmi::BarrierGroup group;
        std::uint64_t position = 0;
    };

    [[nodiscard]] Rank first_rank() const { return layout_.first_rank(part_); }

    /// Takes from `bytes` up to the end of one request.
    pmi::Effects receive_line(Rank rank, std::string_view& bytes);
    pmi::Effects handle(Rank rank, std::string_view line);
    pmi::Effects initialize(Rank rank, std::string_view version);
    pmi::Effects finalize(Rank rank, std::string answer);
    pmi::Effects abort(Rank rank, std::string_view status, std::string message);
    pmi::Effects enter_barrier(Rank rank, std::string_view group_text,
                               const std::optional<pmi::Pmi2Message>& request = {});
    pmi::Effects count_wait(Rank rank);
    pmi::Effects violation(Rank rank, std::string what);
    [[nodiscard]] std::string fact(Rank rank, std::string_view command) const;
    std::string put(std::string_view key, std::string_view value);
    [[nodiscard]] std::string get(std::string_view key) const;

    // PMI-2, in pmi2_requests.cpp.
    pmi::Effects receive_pmi2(Rank rank, std::string_view& bytes);
    pmi::Effects handle(Rank rank, const pmi::Pmi2Message& request);
    /// Empty unless the request needs nobody else.
    std::string answer_at_once(Rank rank, const pmi::Pmi2Message& request);
    pmi::Effects handle_node_attribute(Rank rank, const pmi::Pmi2Message& request);
    [[nodiscard]] std::string barrier_answer(Rank rank, const pmi::Pmi2Message& request) const;

    std::string world_;
    Layout layout_;
    std::uint32_t part_;
    std::uint32_t universe_;
    bool is_spawned_ = false;
    std::vector<Client> clients_;
    pmi::KeySpace keys_;
    /// By the names of their groups.
    std::map<std::string, OpenBarrier> barriers_;
    /// These stay within the job.
    pmi::KeySpace node_attributes_;
    std::multimap<std::string, std::pair<Rank, pmi::Pmi2Message>> attribute_waiters_;
    std::size_t finalizes_ = 0;
};

} // namespace rdv::launch
