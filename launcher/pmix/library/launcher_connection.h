// The PMIx server's connection to its launcher. Any thread may use it.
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
void number_events_from(std::uint64_t id);

/// The namespace of the step's ranks; empty until they are registered. Any other caller is a tool.
[[nodiscard]] std::string own_namespace();
void set_own_namespace(const std::string& nspace);

/// Returns PMIX_SUCCESS, which tells the library that a callback will follow.
pmix_status_t send_event(Event event, OnAnswer on_answer = {});
void deliver_answer(std::uint64_t id, const Answer& answer);

/// The event has a rank only if the caller is one of the step's ranks, and not a tool.
[[nodiscard]] Event event_of(Event::Kind kind, const pmix_proc_t* caller = nullptr, const std::string& text = {});
[[nodiscard]] Event event_about(Event::Kind kind, const pmix_proc_t* processes, std::size_t count);

// These pass an answer on to one of the library's callbacks.
[[nodiscard]] OnAnswer completion(pmix_op_cbfunc_t callback, void* context, pmix_status_t failure = PMIX_ERROR);
[[nodiscard]] OnAnswer completion(pmix_modex_cbfunc_t callback, void* context, pmix_status_t failure);

} // namespace rdv::launch::libpmix
