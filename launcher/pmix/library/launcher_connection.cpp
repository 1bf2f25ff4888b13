#include "launcher/pmix/library/launcher_connection.h"

#include <map>
#include <mutex>

#include "support/system.h"
#include "transport/frames.h"

namespace rdv::launch::libpmix {
namespace {

/// This state is global and locked, because libpmix's callbacks carry no pointer of ours and run on its own thread.
struct LauncherConnection {
    std::mutex mutex;
    int socket = -1;
    std::string nspace;
    std::uint64_t last_id = 0;
    std::map<std::uint64_t, OnAnswer> waiting;
};

LauncherConnection& launcher_connection() {
    static LauncherConnection instance;
    return instance;
}

} // namespace

void connect_to_launcher(int socket) {
    launcher_connection().socket = socket;
}

void number_events_from(std::uint64_t id) {
    launcher_connection().last_id = id;
}

std::string own_namespace() {
    const std::lock_guard lock(launcher_connection().mutex);
    return launcher_connection().nspace;
}

void set_own_namespace(const std::string& nspace) {
    const std::lock_guard lock(launcher_connection().mutex);
    launcher_connection().nspace = nspace;
}

void deliver_answer(std::uint64_t id, const Answer& answer) {
    std::unique_lock lock(launcher_connection().mutex);
    const auto waiting = launcher_connection().waiting.extract(id);
    lock.unlock();
    if (waiting) {
        waiting.mapped()(answer);
    }
}

pmix_status_t send_event(Event event, OnAnswer on_answer) {
    auto& connection = launcher_connection();
    const std::lock_guard lock(connection.mutex);
    if (on_answer) {
        event.set_id(++connection.last_id);
        connection.waiting[event.id()] = std::move(on_answer);
    }
    write_all(connection.socket, to_frame(event));
    return PMIX_SUCCESS;
}

Event event_of(Event::Kind kind, const pmix_proc_t* caller, const std::string& text) {
    Event event;
    event.set_kind(kind);
    event.set_text(text);
    if (caller != nullptr && caller->nspace == own_namespace()) {
        event.set_rank(caller->rank);
    }
    return event;
}

Event event_about(Event::Kind kind, const pmix_proc_t* processes, std::size_t count) {
    auto event = event_of(kind);
    for (const auto& process : std::span(processes, count)) {
        auto& copy = *event.add_processes();
        copy.set_nspace(process.nspace);
        if (process.rank < PMIX_RANK_VALID) {
            copy.set_rank(process.rank);
        }
    }
    return event;
}

OnAnswer completion(pmix_op_cbfunc_t callback, void* context, pmix_status_t failure) {
    return [=](const Answer& answer) {
        if (callback != nullptr) {
            callback(answer.succeeded() ? PMIX_SUCCESS : failure, context);
        }
    };
}

OnAnswer completion(pmix_modex_cbfunc_t callback, void* context, pmix_status_t failure) {
    return [=](const Answer& answer) {
        if (!answer.succeeded() || answer.data().empty()) {
            callback(answer.succeeded() ? PMIX_SUCCESS : failure, nullptr, 0, context, nullptr, nullptr);
            return;
        }
        auto* lent = new std::string(answer.data());
        callback(
            PMIX_SUCCESS, lent->data(), lent->size(), context,
            [](void* returned) { delete static_cast<std::string*>(returned); }, lent);
    };
}

} // namespace rdv::launch::libpmix
