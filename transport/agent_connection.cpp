#include "transport/agent_connection.h"

#include "host/installation.h"
#include "proto/local_socket.h"
#include "support/fields.h"
#include "support/spawn.h"
#include "support/text.h"
#include "transport/frames.h"

namespace rdv {
namespace {

void start_agent(const Descriptor& listener, const std::string& source) {
    std::vector descriptors(listener_descriptor, null_device);
    descriptors.push_back(listener.get());
    await_exit(spawn({.words = {own_program(), "agent", "--for-commands"},
                      .variables = with_variables(environ, {{"RDV_URI", source}}),
                      .descriptors = descriptors,
                      .detached = true}));
}

Descriptor reach_commands_agent(const Uri& uri, const std::string& path) try {
    // Another process cannot read a pipe or one of this process's descriptors.
    if (path.starts_with("/dev/") || path.starts_with("/proc/") ||
        !(path.empty() || std::filesystem::is_regular_file(path))) {
        return {};
    }
    const auto source = path.empty() ? uri.text() : std::filesystem::absolute(path).string();
    // The ranks of one step may be stopped together with their agent, so each step has its own.
    const auto key = FieldWriter()
                         .text(own_program().string())
                         .text(source)
                         .text(uri.text())
                         .number(static_cast<std::uint64_t>(::getsid(0)))
                         .text(environment("PMIX_NAMESPACE").value_or(""))
                         .text(environment("RDV_AUTOSTART").value_or(""))
                         .bytes();
    return reach_agent(key, [&](const Descriptor& listener) { start_agent(listener, source); });
} catch (const std::system_error&) {
    return {};
}

} // namespace

void AgentConnection::connect() {
    if (!agent_) {
        ServerConnection::connect();
    }
}

void AgentConnection::send(const v1::Request& request) {
    agent_ ? agent_->write(to_frame(request)) : ServerConnection::send(request);
}

void AgentConnection::dial(const Uri& uri) {
    auto socket = std::exchange(has_tried_agent_, true) ? Descriptor() : reach_commands_agent(uri, uri_path_);
    if (!socket) {
        ServerConnection::dial(uri);
        return;
    }
    stop_searching();
    agent_.emplace(transport_.loop(), std::move(socket))
        .read([this](std::string_view bytes) { receive_from_agent(bytes); },
              [this] {
                  agent_.reset();
                  handlers_.broke();
                  connect();
              });
    handlers_.opened();
}

void AgentConnection::receive_from_agent(std::string_view bytes) {
    unread_ += bytes;
    for (v1::Downstream message; take_frame(unread_, message);) {
        if (!message.notice().empty()) {
            notice_(message.notice());
        }
        for (auto& reply : *message.mutable_replies()) {
            handlers_.replied(reply);
        }
    }
}

} // namespace rdv
