// The PMIx server's line to its launcher. Any thread may use it.
#pragma once

#include <functional>

#include "launcher/pmix/library/values.h"
#include "process/process.pb.h"

namespace rdv::launch::libpmix {

using Event = wire::PmixEvent;
using Answer = wire::PmixOrder::Answer;
using OnAnswer = std::function<void(const Answer&)>;

/// The socket must stay open for as long as the process lives.
void connect_to_launcher(int socket);

/// Returns PMIX_SUCCESS, which tells the library that a callback will follow.
pmix_status_t send_event(Event event, OnAnswer on_answer = {});
void deliver_answer(std::uint64_t id, const Answer& answer);

[[nodiscard]] Event event_of(Event::Kind kind, const pmix_proc_t* caller = nullptr, const std::string& text = {});
[[nodiscard]] Event event_about(Event::Kind kind, const pmix_proc_t* processes, std::size_t count);

/// Tells the launcher that `what` is not served, and returns the status that says so to the rank.
pmix_status_t refuse(const pmix_proc_t* process, const char* what);

// These pass an answer on to one of the library's callbacks.
[[nodiscard]] OnAnswer completion(pmix_op_cbfunc_t callback, void* context, pmix_status_t failure = PMIX_ERROR);
[[nodiscard]] OnAnswer completion(pmix_modex_cbfunc_t callback, void* context, pmix_status_t failure);

} // namespace rdv::launch::libpmix
