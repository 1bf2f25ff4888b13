// What the bridge does for each PMIx call that Open MPI makes. `real` holds libpmix's own functions.
#pragma once

#include <span>

#include <pmix_common.h>

namespace rdv::bridge {

using Procs = std::span<const pmix_proc_t>;
using Infos = std::span<const pmix_info_t>;

struct RealPmix {
    pmix_status_t (*init)(pmix_proc_t*, pmix_info_t*, size_t);
    pmix_status_t (*put)(pmix_scope_t, const char*, pmix_value_t*);
    pmix_status_t (*commit)();
    pmix_status_t (*get)(const pmix_proc_t*, const char*, const pmix_info_t*, size_t, pmix_value_t**);
    pmix_status_t (*store_internal)(const pmix_proc_t*, const char*, pmix_value_t*);
    pmix_status_t (*publish)(const pmix_info_t*, size_t);
    pmix_status_t (*lookup)(pmix_pdata_t*, size_t, const pmix_info_t*, size_t);
    pmix_status_t (*unpublish)(char**, const pmix_info_t*, size_t);
    pmix_status_t (*connect)(const pmix_proc_t*, size_t, const pmix_info_t*, size_t);
    pmix_status_t (*fence)(const pmix_proc_t*, size_t, const pmix_info_t*, size_t);
    pmix_status_t (*fence_nb)(const pmix_proc_t*, size_t, const pmix_info_t*, size_t, pmix_op_cbfunc_t, void*);
    pmix_status_t (*spawn)(const pmix_info_t*, size_t, const pmix_app_t*, size_t, char*);
    pmix_status_t (*abort)(int, const char*, pmix_proc_t*, size_t);
    pmix_status_t (*group_construct)(const char*, const pmix_proc_t*, size_t, const pmix_info_t*, size_t, pmix_info_t**,
                                     size_t*);
    pmix_status_t (*register_event_handler)(pmix_status_t*, size_t, pmix_info_t*, size_t, pmix_notification_fn_t,
                                            pmix_hdlr_reg_cbfunc_t, void*);
    pmix_status_t (*notify_event)(pmix_status_t, const pmix_proc_t*, pmix_data_range_t, const pmix_info_t*, size_t,
                                  pmix_op_cbfunc_t, void*);
};

/// All but init are for an active bridge only. They may throw.
namespace calls {

/// These two translate a job's namespace: the program uses the bridge's random one, and the launcher its own.
[[nodiscard]] pmix_proc_t for_launcher(pmix_proc_t proc);
[[nodiscard]] pmix_proc_t for_program(pmix_proc_t proc);

pmix_status_t init(const RealPmix& real, pmix_proc_t* self, pmix_info_t* info, size_t ninfo);
pmix_status_t put(const RealPmix& real, pmix_scope_t scope, const char* key, pmix_value_t* value);
pmix_status_t get(const RealPmix& real, const pmix_proc_t* proc, const char* key, const pmix_info_t* info, size_t ninfo,
                  pmix_value_t** value);
pmix_status_t store_internal(const RealPmix& real, const pmix_proc_t* proc, const char* key, pmix_value_t* value);
pmix_status_t publish(const RealPmix& real, const pmix_info_t* info, size_t ninfo);
pmix_status_t lookup(const RealPmix& real, pmix_pdata_t* data, size_t ndata, const pmix_info_t* info, size_t ninfo);
pmix_status_t unpublish(const RealPmix& real, char** keys, const pmix_info_t* info, size_t ninfo);
pmix_status_t connect(const RealPmix& real, const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* info,
                      size_t ninfo);
pmix_status_t fence(const RealPmix& real, const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* info,
                    size_t ninfo);
pmix_status_t fence_nb(const RealPmix& real, const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* info,
                       size_t ninfo, pmix_op_cbfunc_t done, void* context);
pmix_status_t spawn(const RealPmix& real, const pmix_info_t* info, size_t ninfo, const pmix_app_t* apps, size_t napps,
                    char* job);
pmix_status_t abort(const RealPmix& real, int status, const char* message, pmix_proc_t* procs, size_t nprocs);
pmix_status_t group_construct(const RealPmix& real, const char* group, const pmix_proc_t* procs, size_t nprocs,
                              const pmix_info_t* info, size_t ninfo, pmix_info_t** results, size_t* nresults);

} // namespace calls
} // namespace rdv::bridge
