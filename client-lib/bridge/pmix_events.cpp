#include "client-lib/bridge/pmix_events.h"

#include <array>
#include <atomic>
#include <list>
#include <memory>
#include <vector>

#include "client-lib/src/error.h"

namespace rdv::bridge::calls {
namespace {

/// A copy of an event's source and infos with translated namespaces. Values that name no process are borrowed, not
/// copied.
class RenamedEvent {
public:
    using Rename = pmix_proc_t(pmix_proc_t);

    RenamedEvent(const pmix_proc_t* original_source, Infos originals, Rename* rename)
        : source_(original_source != nullptr ? renamed({original_source, 1}, rename) : nullptr),
          infos_(originals.begin(), originals.end()) {
        for (auto& info : infos_) {
            auto& data = info.value.data;
            if (info.value.type == PMIX_PROC && data.proc != nullptr) {
                data.proc = renamed({data.proc, 1}, rename);
            } else if (info.value.type == PMIX_DATA_ARRAY && data.darray != nullptr && data.darray->type == PMIX_PROC) {
                data.darray = &arrays_.emplace_back(*data.darray);
                data.darray->array =
                    renamed({static_cast<pmix_proc_t*>(data.darray->array), data.darray->size}, rename);
            }
        }
    }

    [[nodiscard]] const pmix_proc_t* source() const { return source_; }
    [[nodiscard]] pmix_info_t* infos() { return infos_.data(); }

private:
    pmix_proc_t* renamed(Procs procs, Rename* rename) {
        auto& copies = procs_.emplace_back();
        for (const auto& proc : procs) {
            copies.push_back(rename(proc));
        }
        return copies.data();
    }

    std::list<std::vector<pmix_proc_t>> procs_;
    std::list<pmix_data_array_t> arrays_;
    const pmix_proc_t* source_;
    std::vector<pmix_info_t> infos_;
};

/// Keeps an event alive until whoever was given it calls back.
template <typename Callback> struct LentEvent {
    RenamedEvent event;
    Callback done;
    void* context;
};

/// PMIx passes no context pointer to a handler, so each of the program's handlers needs its own wrapper function. Open
/// MPI has three.
constexpr std::size_t most_handlers = 32;
std::array<std::atomic<pmix_notification_fn_t>, most_handlers> programs_handlers{};

using IncomingEvent = LentEvent<pmix_event_notification_cbfunc_fn_t>;

void on_handled(pmix_status_t status, pmix_info_t* results, size_t nresults, pmix_op_cbfunc_t release,
                void* release_context, void* context) {
    const std::unique_ptr<IncomingEvent> lent(static_cast<IncomingEvent*>(context));
    if (lent->done != nullptr) {
        lent->done(status, results, nresults, release, release_context, lent->context);
    }
}

template <std::size_t Slot>
void on_event(size_t registration, pmix_status_t code, const pmix_proc_t* source, pmix_info_t* info, size_t ninfo,
              pmix_info_t* results, size_t nresults, pmix_event_notification_cbfunc_fn_t done, void* context) noexcept {
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): PMIx cannot be told, and a lost event would be a hang.
    auto* lent = new IncomingEvent{{source, {info, ninfo}, for_program}, done, context};
    programs_handlers[Slot].load()(registration, code, lent->event.source(), lent->event.infos(), ninfo, results,
                                   nresults, on_handled, lent);
}

template <std::size_t... Slots>
pmix_notification_fn_t renaming(pmix_notification_fn_t handler, std::index_sequence<Slots...> /*all*/) {
    static constexpr std::array<pmix_notification_fn_t, sizeof...(Slots)> wrappers{on_event<Slots>...};
    for (std::size_t slot = 0; slot < wrappers.size(); ++slot) {
        if (pmix_notification_fn_t holder = nullptr;
            programs_handlers.at(slot).compare_exchange_strong(holder, handler) || holder == handler) {
            return wrappers.at(slot);
        }
    }
    throw client::Error(RDV_LIMIT, "more than " + std::to_string(most_handlers) + " functions handle PMIx events");
}

} // namespace

pmix_status_t register_event_handler(const RealPmix& real, pmix_status_t* codes, size_t ncodes, pmix_info_t* info,
                                     size_t ninfo, pmix_notification_fn_t handler, pmix_hdlr_reg_cbfunc_t done,
                                     void* context) {
    const auto wrapper = handler != nullptr ? renaming(handler, std::make_index_sequence<most_handlers>()) : nullptr;
    return real.register_event_handler(codes, ncodes, info, ninfo, wrapper, done, context);
}

pmix_status_t notify_event(const RealPmix& real, pmix_status_t code, const pmix_proc_t* source, pmix_data_range_t range,
                           const pmix_info_t* info, size_t ninfo, pmix_op_cbfunc_t done, void* context) {
    using OutgoingEvent = LentEvent<pmix_op_cbfunc_t>;
    const auto on_sent = [](pmix_status_t status, void* lent_event) {
        const std::unique_ptr<OutgoingEvent> lent(static_cast<OutgoingEvent*>(lent_event));
        lent->done(status, lent->context);
    };
    std::unique_ptr<OutgoingEvent> lent(new OutgoingEvent{{source, {info, ninfo}, for_launcher}, done, context});
    const auto status = real.notify_event(code, lent->event.source(), range, lent->event.infos(), ninfo,
                                          done != nullptr ? +on_sent : nullptr, done != nullptr ? lent.get() : context);
    if (done != nullptr && status == PMIX_SUCCESS) {
        [[maybe_unused]] const auto* const freed_by_the_callback = lent.release();
    }
    return status;
}

} // namespace rdv::bridge::calls
