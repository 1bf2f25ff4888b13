// The PMIx symbols that librdvclient exports, which the loader prefers to libpmix's own.
#include <string>

#include "client-lib/bridge/open_mpi.h"
#include "client-lib/bridge/pmix_bridge.h"
#include "client-lib/bridge/pmix_calls.h"
#include "client-lib/bridge/pmix_events.h"
#include "client-lib/src/interposing.h"
#include "support/system.h"

namespace rdv::bridge {
namespace {

RealPmix find_real_pmix(const std::string& prefix, const void* caller) {
    RealPmix real{};
    const auto find = [&]<typename Function>(Function& function, const char* name) {
        function = reinterpret_cast<Function>(client::next_definition(prefix + name, caller));
    };
    find(real.init, "Init");
    find(real.put, "Put");
    find(real.commit, "Commit");
    find(real.get, "Get");
    find(real.store_internal, "Store_internal");
    find(real.publish, "Publish");
    find(real.lookup, "Lookup");
    find(real.unpublish, "Unpublish");
    find(real.connect, "Connect");
    find(real.fence, "Fence");
    find(real.fence_nb, "Fence_nb");
    find(real.spawn, "Spawn");
    find(real.abort, "Abort");
    find(real.group_construct, "Group_construct");
    find(real.register_event_handler, "Register_event_handler");
    find(real.notify_event, "Notify_event");
    return real;
}

/// Open MPI reports only the status code, so print the reason here.
pmix_status_t explain(rdv_status failure) {
    if (failure == RDV_NOT_FOUND) {
        return PMIX_ERR_NOT_FOUND; // Programs poll for names.
    }
    client::guarded([] { tell_user(rdv_last_error()); });
    switch (failure) {
    case RDV_EXISTS:
        return PMIX_ERR_EXISTS;
    case RDV_TIMED_OUT:
        return PMIX_ERR_TIMEOUT;
    default:
        return PMIX_ERROR;
    }
}

template <auto Real, auto Bridged, typename... Arguments>
pmix_status_t intercept(const RealPmix& (*real_pmix)(const void*), const void* caller, Arguments... arguments) {
    constexpr bool is_init = std::is_same_v<decltype(Real), decltype(&RealPmix::init)>;
    pmix_status_t status = PMIX_ERR_NOT_SUPPORTED;
    const auto failure = client::guarded([&] {
        const auto& real = real_pmix(caller);
        // Under `rdv run` the launcher serves the connect, but only code inside the process can turn off the barriers
        // of MPI_Finalize.
        if constexpr (std::is_same_v<decltype(Real), decltype(&RealPmix::connect)>) {
            if (Real == &RealPmix::connect && environment("RDV_GROUP")) {
                open_mpi::skip_barriers_at_finalize();
            }
        }
        if (real.*Real != nullptr) {
            status =
                is_init || PmixBridge::instance() != nullptr ? Bridged(real, arguments...) : (real.*Real)(arguments...);
        }
    });
    return failure == RDV_OK ? status : explain(failure);
}

} // namespace
} // namespace rdv::bridge

// Open MPI 4.0 builds its own PMIx with a prefix on every name.
#define RDV_FOR_EACH_SPELLING(macro, ...) macro(PMIx_, __VA_ARGS__) macro(OPAL_MCA_PMIX3X_PMIx_, __VA_ARGS__)

#define RDV_DEFINE_REAL(prefix, ...)                                                                                   \
    static const rdv::bridge::RealPmix& prefix##real(const void* caller) {                                             \
        static const auto real = rdv::bridge::find_real_pmix(#prefix, caller);                                         \
        return real;                                                                                                   \
    }

#define RDV_DEFINE_HOOK(prefix, name, call, parameters, ...)                                                           \
    extern "C" RDV_API pmix_status_t prefix##name parameters {                                                         \
        return rdv::bridge::intercept<&rdv::bridge::RealPmix::call, rdv::bridge::calls::call>(                         \
            prefix##real, __builtin_return_address(0), __VA_ARGS__);                                                   \
    }

#define RDV_HOOK(...) RDV_FOR_EACH_SPELLING(RDV_DEFINE_HOOK, __VA_ARGS__)

RDV_FOR_EACH_SPELLING(RDV_DEFINE_REAL, )

// clang-format off
RDV_HOOK(Init, init, (pmix_proc_t* self, pmix_info_t* info, size_t ninfo), self, info, ninfo)
RDV_HOOK(Put, put, (pmix_scope_t scope, const char* key, pmix_value_t* value), scope, key, value)
RDV_HOOK(Get, get,
         (const pmix_proc_t* proc, const char* key, const pmix_info_t* info, size_t ninfo, pmix_value_t** value),
         proc, key, info, ninfo, value)
RDV_HOOK(Store_internal, store_internal, (const pmix_proc_t* proc, const char* key, pmix_value_t* value),
         proc, key, value)
RDV_HOOK(Publish, publish, (const pmix_info_t* info, size_t ninfo), info, ninfo)
RDV_HOOK(Lookup, lookup, (pmix_pdata_t* data, size_t ndata, const pmix_info_t* info, size_t ninfo),
         data, ndata, info, ninfo)
RDV_HOOK(Unpublish, unpublish, (char** keys, const pmix_info_t* info, size_t ninfo), keys, info, ninfo)
RDV_HOOK(Connect, connect, (const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* info, size_t ninfo),
         procs, nprocs, info, ninfo)
RDV_HOOK(Fence, fence, (const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* info, size_t ninfo),
         procs, nprocs, info, ninfo)
RDV_HOOK(Fence_nb, fence_nb,
         (const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* info, size_t ninfo, pmix_op_cbfunc_t done,
          void* context),
         procs, nprocs, info, ninfo, done, context)
RDV_HOOK(Spawn, spawn, (const pmix_info_t* info, size_t ninfo, const pmix_app_t* apps, size_t napps, char* job),
         info, ninfo, apps, napps, job)
RDV_HOOK(Abort, abort, (int status, const char* message, pmix_proc_t* procs, size_t nprocs),
         status, message, procs, nprocs)
RDV_HOOK(Group_construct, group_construct,
         (const char* group, const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* info, size_t ninfo,
          pmix_info_t** results, size_t* nresults),
         group, procs, nprocs, info, ninfo, results, nresults)
RDV_HOOK(Register_event_handler, register_event_handler,
         (pmix_status_t* codes, size_t ncodes, pmix_info_t* info, size_t ninfo, pmix_notification_fn_t handler,
          pmix_hdlr_reg_cbfunc_t done, void* context),
         codes, ncodes, info, ninfo, handler, done, context)
RDV_HOOK(Notify_event, notify_event,
         (pmix_status_t code, const pmix_proc_t* source, pmix_data_range_t range, const pmix_info_t* info,
          size_t ninfo, pmix_op_cbfunc_t done, void* context),
         code, source, range, info, ninfo, done, context)
// clang-format on
