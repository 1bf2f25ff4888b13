#include "launcher/pmix/pmix_process.h"

#include <csignal>
#include <cstdlib>

#include <sys/prctl.h>
#include <unistd.h>

#include "launcher/frames.h"
#include "launcher/pmix/library/callbacks.h"
#include "launcher/pmix/library/registration.h"
#include "launcher/process/rank_environment.h"

namespace rdv::launch::libpmix {
namespace {

void start_library(const std::string& folder) {
    for (const auto& [name, value] : parse_variables(environ)) {
        if (name.starts_with("PMIX_") && belongs_to_a_launcher(name)) {
            ::unsetenv(name.c_str());
        }
    }
    // The one store that clients of every version share, and that needs no files.
    ::setenv("PMIX_MCA_gds", "hash", 1);
    // A step of one part is to report its wire-up too.
    ::setenv("PMIX_MCA_pmix_server_fence_localonly_opt", "0", 1);
    // The library crashes if the user has neither this nor an entry in passwd.
    ::setenv("HOME", folder.c_str(), /*replace=*/0);

    InfoArray settings;
    settings.add(PMIX_SERVER_TMPDIR, folder);
    settings.add(PMIX_SYSTEM_TMPDIR, folder);
    settings.add(PMIX_HOSTNAME, node_name(host_name()));
    // The hardware is then explored once, before the wait, instead of by each rank after it.
    settings.add(PMIX_SERVER_SHARE_TOPOLOGY, true);
    static auto functions = host_functions();
    check(PMIx_server_init(&functions, settings.data(), settings.size()), "start its server");
}

void obey(const wire::PmixOrder& order, const std::string& folder) {
    Event result;
    result.set_id(order.id());
    if (order.has_add_world()) {
        add_world(order.add_world(), folder);
    } else if (order.has_add_ranks()) {
        add_ranks(order.add_ranks(), std::move(result));
    } else if (order.has_export_endpoints()) {
        export_endpoints(order.export_endpoints(), std::move(result));
    } else {
        deliver_answer(order.id(), order.answer());
    }
}

} // namespace
} // namespace rdv::launch::libpmix

namespace rdv::launch {

void run_pmix_process(const std::string& folder, ChildDescriptors descriptors) {
    using namespace libpmix;
    ::prctl(PR_SET_NAME, "pmix-server");
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    raise_descriptor_limit();
    const int socket = descriptors.at(0).release();
    connect_to_launcher(socket);
    try {
        start_library(folder);
        std::string unread;
        std::array<char, 65536> piece{};
        for (ssize_t count = 0; (count = ::read(socket, piece.data(), piece.size())) > 0;) {
            unread.append(piece.data(), static_cast<std::size_t>(count));
            for (wire::PmixOrder order; take_frame(unread, order);) {
                obey(order, folder);
            }
        }
    } catch (const std::exception& error) {
        send_event(event_of(Event::TROUBLE, nullptr, error.what()));
    }
    // The library is not finalized: that can hang when ranks have died, and the keeper removes its files anyway.
}

} // namespace rdv::launch
