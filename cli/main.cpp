#include <algorithm>
#include <csignal>
#include <span>

#include "cli/command.h"
#include "cli/inspect/commands.h"
#include "cli/stand_ins/stand_in.h"
#include "host/process_limits.h"
#include "launcher/pmix/pmix_process.h"
#include "proto/variables.h"
#include "support/descriptors.h"
#include "support/spawn.h"
#include "support/text.h"
#include "transport/wire.h"

namespace rdv::cli {
namespace {

void add_all_commands(CommandLine& rdv) {
    rdv.section("Run programs");
    add_submit_command(rdv);
    add_cancel_command(rdv);
    add_supervise_command(rdv);
    add_run_commands(rdv);
    add_step_commands(rdv);
    add_shell_commands(rdv);
    rdv.section("See what they do");
    add_status_commands(rdv);
    add_why_command(rdv);
    add_web_command(rdv);
    add_logs_command(rdv);
    add_inspect_commands(rdv);
    add_attach_command(rdv);
    add_doctor_command(rdv);
    rdv.section("Use the server itself");
    add_name_commands(rdv);
    add_service_commands(rdv);
    rdv.examples({"rdv submit job.sh", "rdv submit --jobs 8 -n 16 --wait -- ./solver", "rdv status", "rdv run --help"});
}

} // namespace
} // namespace rdv::cli

int main(int argc, char** argv) {
    rdv::launch::become_pmix_server_if_asked(argc, argv);
    rdv::open_standard_streams();
    rdv::fit_into_process_limits();
    rdv::prepare_grpc();
    std::signal(SIGPIPE, SIG_IGN);
    // The doctor lists unknown variables in its own report.
    if (argc < 2 || std::string_view(argv[1]) != "doctor") {
        rdv::warn_of_unknown_variables();
    }
    std::vector<std::string> words(argv, argv + argc);
    // Other users see these in `ps`.
    for (char* argument : std::span(argv, static_cast<std::size_t>(argc))) {
        std::ranges::copy(rdv::without_secrets(argument), argument);
    }
    if (const auto name = rdv::program_name(); rdv::cli::is_stand_in(name)) {
        return rdv::cli::run_stand_in(name, {words.begin() + 1, words.end()});
    }
    rdv::CommandLine rdv("rdv", "Makes separately started jobs one MPI job, through rdv-server");
    // Scripts run this command by the thousand, and describing all the others takes a tenth of its time.
    argc > 1 && words[1] == "mpiexec" ? rdv::cli::add_step_commands(rdv) : rdv::cli::add_all_commands(rdv);
    return rdv.run(static_cast<int>(words.size()), rdv::exec_array(words).data());
}
