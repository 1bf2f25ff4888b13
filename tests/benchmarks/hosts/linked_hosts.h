// The main function of simulated hosts that use rdv's link, and so its event loop.
#pragma once

#include <csignal>

#include <unistd.h>

#include "support/event_loop.h"
#include "tests/benchmarks/hosts/hosts.h"
#include "transport/wire.h"

namespace rdv::bench {

/// `Hosts` is made from a Plan, and has run(Step) and loop().
template <typename Hosts> int play(int argc, char** argv) {
    std::signal(SIGPIPE, SIG_IGN);
    prepare_grpc();
    try {
        const Plan plan(argc, argv);
        Hosts hosts(plan);
        const auto keep_up_heartbeats = [&hosts] {
            bool asked = false;
            Channel input(hosts.loop(), Descriptor(::dup(STDIN_FILENO)));
            input.when_readable([&] { asked = true; });
            hosts.loop().run_until([&] { return asked; });
        };
        serve_steps([&](const Step& step) { hosts.run(step); }, keep_up_heartbeats);
        std::_Exit(0);
    } catch (const std::exception& error) {
        fail(error.what());
    }
}

} // namespace rdv::bench
