#include "launcher/pmix/library/callbacks.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "launcher/pmix/library/launcher_connection.h"
#include "launcher/pmix/library/loaded_library.h"
#include "launcher/pmix/library/registration.h"

namespace rdv::launch::libpmix {
namespace {

pmix_status_t on_connected(const pmix_proc_t* process, void* /*object*/, pmix_op_cbfunc_t /*callback*/,
                           void* /*context*/) {
    send_event(event_of(Event::CONNECTED, process));
    return PMIX_OPERATION_SUCCEEDED;
}

pmix_status_t on_finalized(const pmix_proc_t* process, void* /*object*/, pmix_op_cbfunc_t callback, void* context) {
    // The callback answers the rank, and only then notes that it has finalized. On another thread than the library's,
    // the rank may hang up in between. It then counts as lost, and a fence of its next session never completes.
    // Deregistering a rank that does not exist does nothing but run the callback on the library's thread.
    return send_event(event_of(Event::FINALIZED, process), [callback, context](const Answer& /*answer*/) {
        const auto nobody = process_of("rdv-nobody", 0);
        if (callback != nullptr) {
            PMIx_server_deregister_client(&nobody, callback, context);
        }
    });
}

/// The call is never answered, since the launcher kills the rank.
pmix_status_t on_abort(const pmix_proc_t* process, void* /*object*/, int status, const char* message,
                       pmix_proc_t* /*targets*/, std::size_t /*count*/, pmix_op_cbfunc_t /*callback*/,
                       void* /*context*/) {
    auto event = event_of(Event::ABORTED, process, message != nullptr ? message : "");
    event.set_number(status);
    return event.has_rank() ? send_event(event) : PMIX_ERR_NOT_SUPPORTED;
}

pmix_status_t on_fence(const pmix_proc_t* processes, std::size_t count, const pmix_info_t* /*infos*/,
                       std::size_t /*info_count*/, char* data, std::size_t size, pmix_modex_cbfunc_t callback,
                       void* context) {
    const std::unique_ptr<char, decltype(&std::free)> owned(data, &std::free);
    auto event = event_about(Event::FENCE, processes, count);
    event.add_data(std::string(data, data + size));
    const auto is_of_other_world = [own = own_namespace()](const pmix_proc_t& process) {
        return process.nspace != own;
    };
    if (std::ranges::any_of(std::span(processes, count), is_of_other_world)) {
        static const bool is_open_mpi_4 = ranks_have_loaded(own_namespace(), "libopen-rte");
        event.set_number(is_open_mpi_4 ? 1 : 0);
    }
    return send_event(std::move(event), completion(callback, context, PMIX_ERR_UNREACH));
}

template <Event::Kind kind>
pmix_status_t on_connect(const pmix_proc_t* processes, std::size_t count, const pmix_info_t* /*infos*/,
                         std::size_t /*info_count*/, pmix_op_cbfunc_t callback, void* context) {
    return send_event(event_about(kind, processes, count), completion(callback, context, PMIX_ERR_UNREACH));
}

pmix_status_t on_fetch(const pmix_proc_t* process, const pmix_info_t* /*infos*/, std::size_t /*info_count*/,
                       pmix_modex_cbfunc_t callback, void* context) {
    return send_event(event_about(Event::FETCH, process, 1), [wanted = *process, callback, context](Answer answer) {
        if (!answer.data().empty()) {
            *answer.mutable_data() += node_id_as_endpoint(wanted);
        }
        completion(callback, context, PMIX_ERR_NOT_FOUND)(answer);
    });
}

} // namespace

pmix_server_module_t host_functions() {
    pmix_server_module_t functions{};
    functions.client_connected = on_connected;
    functions.client_finalized = on_finalized;
    functions.abort = on_abort;
    functions.fence_nb = on_fence;
    functions.direct_modex = on_fetch;
    functions.connect = on_connect<Event::CONNECT>;
    functions.disconnect = on_connect<Event::DISCONNECT>;
    serve_groups(functions);
    serve_queries(functions);
    serve_names(functions);
    serve_spawn(functions);
    return functions;
}

} // namespace rdv::launch::libpmix
