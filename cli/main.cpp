#include <csignal>

#include "cli/command.h"

int main(int argc, char** argv) {
    std::signal(SIGPIPE, SIG_IGN);
    rdv::CommandLine rdv("rdv", "Makes separately started jobs one MPI job, through rdv-server");
    rdv::cli::add_submit_commands(rdv);
    rdv::cli::add_run_commands(rdv);
    rdv::cli::add_name_commands(rdv);
    rdv::cli::add_status_commands(rdv);
    rdv::cli::add_service_commands(rdv);
    return rdv.run(argc, argv);
}
