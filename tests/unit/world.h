// The core with a fake clock, a fake disk and clients that behave as agents do.
#pragma once

#include <deque>
#include <list>

#include "server/core/core.h"

namespace rdv::test {

using namespace std::chrono_literals;

class World;

/// One client with its own stream.
struct Client {
    /// Makes a call from a Request in protobuf's text format, and returns its id.
    std::uint64_t call(const std::string& request);
    std::uint64_t call(v1::Request request);
    /// For a call that does not wait.
    const v1::Reply& ask(const std::string& request) { return answers.at(call(request)); }
    [[nodiscard]] bool waits(std::uint64_t id) const { return open.contains(id); }

    /// Closes its lease.
    void exit();
    /// Its stream breaks, and what was on its way is lost.
    void disconnect();
    /// Opens its lease on a new stream and repeats its open calls.
    void connect();
    /// Takes the replies and the roll call that have reached it.
    void read();
    void send(const v1::Upstream& message) const;

    World* world = nullptr;
    std::string host;
    core::LeaseId lease = 0;
    /// Another client, whose stream this one's lease shares.
    Client* parent = nullptr;
    core::StreamId stream = 0;
    /// Its host is cut off: nothing gets through, and nothing breaks.
    bool silent = false;
    bool has_connected = false;
    std::uint64_t last_id = 0;
    std::map<std::uint64_t, std::pair<v1::Request, core::Time>> open;
    std::map<std::uint64_t, v1::Reply> answers;
    std::vector<std::string> progress;
    std::deque<std::pair<std::uint64_t, v1::Reply>> inbox;
    std::uint64_t roll_call = 0;
};

class World {
public:
    explicit World(const core::Settings& given = {});

    Client& client(const std::string& host = "node");
    /// A lease on the parent's stream. It is silent when its parent is, and must connect after it.
    Client& child(Client& parent, core::LeaseId lease);
    /// Lets time pass, with heartbeats from every client that can send them.
    void pass(core::Duration duration);
    /// Kills the server and starts it on what its disk holds. No client is connected then.
    void crash();
    void crash_and_reconnect();
    void commit();
    /// Hands the core's effects on; unless `by_hand`, also stores and reads until all is quiet.
    void settle();

    core::Settings settings;
    core::Time now{std::chrono::days(20'000)};
    store::Records disk;
    std::unique_ptr<core::Core> core;
    std::list<Client> clients;
    core::StreamId last_stream = 0;
    /// The test says when the server commits and when clients read.
    bool by_hand = false;
    /// Sees every final reply that leaves the server, also one that is then lost.
    std::function<void(const core::Delivery&, const v1::Reply&)> on_reply;

private:
    void send(const core::Delivery& delivery);

    std::vector<core::Delivery> held_;
    std::uint64_t starts_ = 0;
};

[[nodiscard]] std::vector<std::string> entries(const v1::Reply& reply);

} // namespace rdv::test
