#include <csignal>

#include "host/process_limits.h"
#include "proto/variables.h"
#include "server/service.h"
#include "support/descriptors.h"
#include "transport/wire.h"

int main(int argc, char** argv) {
    rdv::open_standard_streams();
    rdv::fit_into_process_limits();
    rdv::prepare_grpc();
    std::signal(SIGPIPE, SIG_IGN);
    // Past a quota on file sizes, a write must fail rather than end the server.
    std::signal(SIGXFSZ, SIG_IGN);
    rdv::CommandLine command("rdv-server", "The meeting place of separately started MPI jobs");
    rdv::server::define_command(command, rdv::server::serve);
    rdv::warn_of_unknown_variables();
    return command.run(argc, argv);
}
