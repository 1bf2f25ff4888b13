#include "launcher/pmix/pmix_process.h"

#include <csignal>
#include <cstdlib>

#include <sys/prctl.h>
#include <unistd.h>

#include "host/installation.h"
#include "launcher/pmix/library/callbacks.h"
#include "launcher/pmix/library/ranks_library.h"
#include "launcher/pmix/library/registration.h"
#include "launcher/pmix/library/saved_topology.h"
#include "launcher/pmix/tool_contact.h"
#include "launcher/process/rank_environment.h"
#include "transport/frames.h"

namespace rdv::launch::libpmix {
namespace {

/// A later release may read further than the end of the table that rdv was built with.
struct PaddedFunctions {
    pmix_server_module_t known = host_functions();
    std::array<void*, 64> unknown{};
};

/// The library has left its address for tools in two files. The launcher decides when they may find it.
void hide_from_tools(const std::filesystem::path& folder) {
    std::vector<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
        if (entry.path().filename().string().find(".tool.") != std::string::npos) {
            files.push_back(entry.path());
        }
    }
    for (const auto& file : files) {
        std::filesystem::rename(file, folder / contact_file_name);
    }
}

void start_library(const std::string& folder) {
    for (const auto& [name, value] : parse_variables(environ)) {
        if (name.starts_with("PMIX_") && belongs_to_a_launcher(name)) {
            ::unsetenv(name.c_str());
        }
    }
    // "hash" is the only store that clients of every version have, and it needs no files.
    ::setenv("PMIX_MCA_gds", "hash", 1);
    // Where munged runs the library would offer that too, and each rank whose own library lacks it prints an error.
    ::setenv("PMIX_MCA_psec", "native", /*replace=*/0);
    // The library must pass on a fence even if all ranks are local, so that a step of one part reports its wire-up too.
    ::setenv("PMIX_MCA_pmix_server_fence_localonly_opt", "0", 1);
    // The library crashes if the user has neither this nor an entry in passwd.
    ::setenv("HOME", folder.c_str(), /*replace=*/0);

    // The tarball's copy has its plug-ins and messages beside it. A second server has the ranks' library instead.
    if (const auto bundled = own_program().parent_path() / "../lib/rdv/bundled"; std::filesystem::exists(bundled)) {
        serves_handed_connections() ? ::unsetenv("PMIX_PREFIX") : ::setenv("PMIX_PREFIX", bundled.c_str(), 1);
    }

    const auto topology = std::filesystem::path(folder).replace_filename("topology.xml");
    const bool knows_hardware = use_saved_topology(topology);

    InfoArray settings;
    settings.add(PMIX_SERVER_TMPDIR, folder);
    settings.add(PMIX_SYSTEM_TMPDIR, folder);
    settings.add(PMIX_HOSTNAME, node_name(host_name()));
    // The hardware is then explored once, before the wait, instead of by each rank after it.
    settings.add(PMIX_SERVER_SHARE_TOPOLOGY, true);
    settings.add(PMIX_SERVER_TOOL_SUPPORT, !serves_handed_connections());
    static PaddedFunctions functions;
    check(PMIx_server_init(&functions.known, settings.data(), settings.size()), "start its server");
    hide_from_tools(folder);
    if (!knows_hardware && !serves_handed_connections()) {
        save_topology(topology);
    }
}

void obey(const wire::PmixOrder& order, const std::string& folder) {
    Event result;
    result.set_id(order.id());
    if (order.has_add_world()) {
        add_world(order.add_world(), folder);
    } else if (order.has_remove_world()) {
        remove_world(order.remove_world());
    } else if (order.has_announce_deaths()) {
        announce_deaths(order.announce_deaths());
    } else if (order.has_add_ranks()) {
        add_ranks(order.add_ranks(), std::move(result));
    } else if (order.has_export_endpoints()) {
        export_endpoints(order.export_endpoints(), std::move(result));
    } else {
        deliver_answer(order.id(), order.answer());
    }
}

void serve_orders(const std::string& folder, int socket) {
    ::prctl(PR_SET_NAME, "pmix-server");
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    raise_descriptor_limit();
    connect_to_launcher(socket);
    try {
        start_library(folder);
        if (!serves_handed_connections()) {
            start_spare_server();
        }
        std::string unread;
        std::array<char, 65536> piece{};
        for (ssize_t count = 0; (count = ::read(socket, piece.data(), piece.size())) > 0;) {
            unread.append(piece.data(), static_cast<std::size_t>(count));
            for (wire::PmixOrder order; take_frame(unread, order);) {
                if (!pass_order_on(order)) {
                    obey(order, folder);
                }
            }
        }
    } catch (const std::exception& error) {
        send_event(event_of(Event::TROUBLE, nullptr, error.what()));
    }
    // The library is not finalized: that can hang when ranks have died, and the keeper removes its files anyway.
}

} // namespace
} // namespace rdv::launch::libpmix

namespace rdv::launch {

void run_pmix_process(const std::string& folder, ChildDescriptors descriptors) {
    libpmix::expect_ranks(folder);
    libpmix::serve_orders(folder, descriptors.at(0).release());
}

void become_pmix_server_if_asked(int argc, char** argv) {
    if (argc == 3 && argv[1] == libpmix::second_server_flag) {
        // A scheduler signals every process of a job, and the ranks may need this one to end in order.
        sigset_t all{};
        ::sigfillset(&all);
        ::sigprocmask(SIG_SETMASK, &all, nullptr);
        libpmix::serve_orders(argv[2], libpmix::become_second_server());
        ::_exit(0);
    }
}

} // namespace rdv::launch
