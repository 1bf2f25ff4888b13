// The server's side of the PMI-1 wire protocol (Flux RFC 13) for the ranks of one job.
// It takes what a rank sent and returns what is to be done; it sees no descriptor and no server.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "launcher/placement/layout.h"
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
/// All ranks are in the barrier. Answer with PmiEngine::release_barrier.
struct Barrier {
    std::string puts;
};
/// Answer with name_answer.
struct NameCall {
    enum class Verb { publish, lookup, unpublish };
    Rank rank;
    Verb verb;
    std::string name;
    std::string port;
};

/// Answer with spawn_answer.
struct Spawn {
    Rank rank;
    wire::SpawnRequest request;
};

using Effect = std::variant<Send, Initialized, Finalized, Aborted, Violation, Refused, Barrier, NameCall, Spawn>;
using Effects = std::vector<Effect>;

/// `port` is what a lookup found.
[[nodiscard]] Send name_answer(const NameCall& call, bool succeeded, std::string_view port = {});
[[nodiscard]] Send spawn_answer(Rank rank, bool succeeded);

} // namespace pmi

class PmiEngine {
public:
    /// Longer values have broken MPICH and MVAPICH.
    static constexpr std::size_t value_bytes = 1024;
    static constexpr std::size_t line_bytes = 65536;

    PmiEngine(std::string world, const Layout& layout, std::uint32_t part);

    /// For MPI_APPNUM, which is 0 otherwise.
    void set_app(Rank rank, std::uint32_t app) { clients_.at(rank).app = app; }
    /// MPI_UNIVERSE_SIZE, which is the world's size otherwise.
    void set_universe(std::uint32_t universe) { universe_ = universe; }
    /// For what a parent has put in the key space of the ranks that it spawns.
    void preput(const std::string& key, const std::string& value) { values_[key] = value; }

    /// `bytes` may hold any part of any number of lines.
    [[nodiscard]] pmi::Effects receive(Rank rank, std::string_view bytes);
    /// Takes Barrier.puts of every job.
    [[nodiscard]] pmi::Effects release_barrier(const std::vector<std::string>& puts);

private:
    struct Client {
        std::string unfinished_line;
        std::uint32_t app = 0;
        bool in_barrier = false;
        pmi::SpawnReader spawn;
        bool broken = false;
    };

    pmi::Effects handle(Rank rank, std::string_view line);
    pmi::Effects enter_barrier(Rank rank);
    pmi::Effects violation(Rank rank, std::string what);
    [[nodiscard]] std::string fact(Rank rank, std::string_view command) const;
    std::string put(std::string_view key, std::string_view value);
    [[nodiscard]] std::string get(std::string_view key) const;

    std::string world_;
    std::uint32_t universe_;
    std::vector<Client> clients_;
    std::unordered_map<std::string, std::string> values_;
    /// Lines of "KEY VALUE" since the last barrier.
    std::string puts_;
    std::size_t in_barrier_ = 0;
};

} // namespace rdv::launch
