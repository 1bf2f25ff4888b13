// rdv stop, and rdv agent, which librdvclient and the commands that order steps start.
#include <csignal>

#include <sys/prctl.h>

#include <sys/socket.h>
#include <unistd.h>

#include "agent/relay.h"
#include "cli/command.h"
#include "cli/submit/ending.h"
#include "proto/local_socket.h"

namespace rdv::cli {
namespace {

int run_agent(Clientele clientele) {
    int is_listening = 0;
    socklen_t size = sizeof is_listening;
    if (::getsockopt(listener_descriptor, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &size) != 0 || is_listening == 0) {
        throw UsageError("librdvclient runs this command, with a listening socket as descriptor 3");
    }
    if (clientele == Clientele::commands) {
        ::prctl(PR_SET_NAME, command_agent_name);
    }
    // The agent forks once more, so that an application that waits for all its children does not wait for the agent.
    const int child = ::fork();
    if (child < 0) {
        throw_errno("cannot start the agent");
    }
    if (child > 0) {
        std::_Exit(0);
    }
    // A scheduler sends these to every process of a job to warn it. The agent ends with its clients.
    for (const int signal : {SIGHUP, SIGUSR1, SIGUSR2}) {
        std::signal(signal, SIG_IGN);
    }
    raise_descriptor_limit();
    EventLoop loop;
    Transport transport(loop);
    Relay(transport, ServerOptions().uri(), Descriptor(listener_descriptor), clientele).run();
    return 0;
}

} // namespace

void add_service_commands(CommandLine& rdv) {
    auto& stop = rdv.subcommand("stop", "Stop the server for good, and remove its state and URI file");
    const auto server = std::make_shared<ServerOptions>();
    const auto force = std::make_shared<bool>();
    stop.flag("--force", *force, "Do not withdraw the queued jobs of `rdv submit` first");
    server->add_to(stop);
    stop.examples({"rdv stop --uri ~/rdv.uri"});
    stop.action([server, force] {
        BlockingClient client(server->uri(), server->timeout_ms(query_timeout));
        v1::Request request;
        request.mutable_stop()->set_force(*force);
        auto reply = client.call(request);
        if (reply.error().code() == v1::Error::EXISTS) {
            submit::withdraw_all_queued_jobs(client, submit::limits_for(*server));
            reply = client.call(request);
        }
        expect_success(std::move(reply));
        return 0;
    });

    auto& agent = rdv.subcommand("agent", "");
    const auto is_for_commands = std::make_shared<bool>();
    agent.flag("--for-commands", *is_for_commands, "Serve the commands that order steps, instead of librdvclient");
    agent.action([is_for_commands] { return run_agent(*is_for_commands ? Clientele::commands : Clientele::library); });
}

} // namespace rdv::cli
