#include "agent/relay.h"

#include "proto/error_reply.h"
#include "proto/limits.h"
#include "proto/local_socket.h"
#include "proto/version.h"
#include "transport/fence_result.h"

namespace rdv {
namespace {

/// The agent stops reading from a client that has this many bytes of replies unread.
constexpr std::size_t most_unread_bytes = 16 * limits::mebibyte;
/// How long an agent waits for the next command of a script or a loop.
constexpr std::chrono::seconds time_between_commands{1};

} // namespace

Relay::Relay(Transport& transport, std::string uri, Descriptor listener, Clientele clientele)
    : loop_(transport.loop()), clientele_(clientele),
      link_(
          transport, std::move(uri), [this](const std::string& notice) { tell_all(notice); },
          [this] { return has_lost_client(); }),
      acceptor_(std::in_place, loop_, std::move(listener), [this](Descriptor socket) { accept(std::move(socket)); }),
      next_client_(loop_) {}

void Relay::run() {
    next_client_.start(std::chrono::seconds(5), [] {});
    loop_.run_until([this] { return clients_.empty() && !next_client_.pending(); });
    // Stop listening before the wait for the server, so that a new client starts a new agent.
    acceptor_.reset();
    link_.drain(loop_);
}

void Relay::accept(Descriptor socket) {
    // A command that is turned away seeks the server by itself. It may start one, or find the successor of one that was
    // stopped, which this agent no longer would.
    const auto& server = link_.connection();
    const bool has_lost_server = server.is_away() || (has_relayed_reply_ && !server.is_open());
    if (!peer_is_own_user(socket.get()) || (clientele_ == Clientele::commands && has_lost_server)) {
        return;
    }
    next_client_.cancel();
    const auto client = clients_.emplace(clients_.end(), loop_, std::move(socket), clientele_);
    if (clientele_ == Clientele::library) {
        client->channel.write(greeting_line());
    }
    client->channel.read([this, client](std::string_view bytes) { receive(client, bytes); },
                         [this, client] { drop(client); });
}

void Relay::receive(Clients::iterator client, std::string_view bytes) {
    client->reader.append(bytes);
    try {
        while (auto request = client->reader.next()) {
            handle(*client, std::move(*request));
        }
    } catch (const std::runtime_error& error) {
        client->channel.write(
            encode_notice(clientele_, std::string("the agent has dropped this client: ") + error.what()));
        drop(client);
    }
}

void Relay::handle(Client& client, v1::Request request) {
    if (client.reader.protocol() != protocol_version) {
        refuse_other_release(client, request);
        return;
    }
    const bool is_command = clientele_ == Clientele::commands;
    if (client.leases.empty() || (is_command && request.has_open_lease())) {
        open_lease(client, request);
        return;
    }
    const auto lease = is_command ? request.lease() : *client.leases.begin();
    if (!client.leases.contains(lease)) {
        throw std::runtime_error("a call needs an open lease");
    }
    const auto id = request.id();
    if (request.has_cancel()) {
        link_.cancel(lease, request.cancel().id());
        return;
    }
    if (is_command && request.has_close_lease()) {
        client.leases.erase(lease);
        link_.close_lease(lease);
        client.channel.write(encode_reply(clientele_, lease, id, {}));
        return;
    }
    if (id == 0 || request.operation_case() == v1::Request::OPERATION_NOT_SET || request.has_open_lease() ||
        request.has_close_lease()) {
        throw std::runtime_error("a call needs an id and an operation, and a connection has just one lease");
    }
    request.set_lease(lease);
    ++client.open_calls;
    link_.call(std::move(request),
               [this, &client, lease, id](const v1::Reply& reply) { relay_reply(client, lease, id, reply); });
    tell(client, link_.connection().wait_notice());
}

/// The connection stays open, because a library that loses it would start another agent and ask again.
void Relay::refuse_other_release(Client& client, const v1::Request& request) const {
    if (request.id() != 0) {
        const auto why = release_mismatch("this program's librdvclient", client.reader.protocol(),
                                          "the `rdv` that it has started as its agent") +
                         "; take both from one installation";
        client.channel.write(
            encode_reply(clientele_, request.lease(), request.id(), error_reply(v1::Error::UNSUPPORTED, why)));
    }
}

void Relay::open_lease(Client& client, const v1::Request& request) {
    const auto is_taken = [&](const Client& other) { return other.leases.contains(request.lease()); };
    if (!request.has_open_lease() || request.lease() == 0 || std::ranges::any_of(clients_, is_taken)) {
        throw std::runtime_error("a connection must begin by opening a lease of its own");
    }
    const auto& open = request.open_lease();
    const auto lease = *client.leases.insert(request.lease()).first;
    link_.open_lease(lease, open.client(),
                     [this, &client, lease](const v1::Reply& message) {
                         client.channel.write(encode_reply(clientele_, lease, 0, message));
                     },
                     {open.open_calls().begin(), open.open_calls().end()});
}

void Relay::relay_reply(Client& client, std::uint64_t lease, std::uint64_t id, const v1::Reply& reply) {
    const bool is_final = !reply.has_progress();
    has_relayed_reply_ = true;
    client.open_calls -= is_final ? 1 : 0;
    with_plain_entries(reply, [&](const v1::Reply& plain) {
        // Settle the call only when the reply is in the socket. From then on the client gets it even if this agent
        // dies.
        client.channel.write(encode_reply(clientele_, lease, id, plain), [this, &client, lease, id, is_final] {
            if (is_final) {
                link_.settle(lease, id);
            }
            if (client.channel.unwritten_bytes() == 0) {
                client.channel.resume_reading();
            }
        });
    });
    if (client.channel.unwritten_bytes() > most_unread_bytes) {
        client.channel.pause_reading();
    }
}

void Relay::tell(Client& client, const std::string& notice) const {
    if (!notice.empty() && client.open_calls > 0 && std::exchange(client.last_notice, notice) != notice) {
        client.channel.write(encode_notice(clientele_, notice));
    }
}

void Relay::tell_all(const std::string& notice) {
    for (auto& client : clients_) {
        tell(client, notice);
    }
}

bool Relay::has_lost_client() const {
    return std::ranges::any_of(
        clients_, [](const Client& client) { return !client.leases.empty() && has_hung_up(client.channel.fd()); });
}

void Relay::drop(Clients::iterator client) {
    for (const auto lease : std::exchange(client->leases, {})) {
        link_.close_lease(lease);
    }
    clients_.erase(client);
    if (clientele_ == Clientele::commands) {
        next_client_.start(time_between_commands, [] {});
    }
}

} // namespace rdv
