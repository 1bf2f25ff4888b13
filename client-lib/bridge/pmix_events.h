// PMIx events, such as the report of a dead rank that Open MPI's fault tolerance relies on. They name processes, so
// their namespaces are translated on the way to the launcher and back.
#pragma once

#include "client-lib/bridge/pmix_calls.h"

namespace rdv::bridge::calls {

pmix_status_t register_event_handler(const RealPmix& real, pmix_status_t* codes, size_t ncodes, pmix_info_t* info,
                                     size_t ninfo, pmix_notification_fn_t handler, pmix_hdlr_reg_cbfunc_t done,
                                     void* context);
pmix_status_t notify_event(const RealPmix& real, pmix_status_t code, const pmix_proc_t* source, pmix_data_range_t range,
                           const pmix_info_t* info, size_t ninfo, pmix_op_cbfunc_t done, void* context);

} // namespace rdv::bridge::calls
