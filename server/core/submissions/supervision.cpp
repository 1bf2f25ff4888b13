// Who supervises a submission. That is not stored: after a restart the supervisors ask again.
#include "server/core/submissions/submissions.h"
#include "support/text.h"

namespace rdv::core {

void Submissions::supervise(const v1::Request& request) {
    const auto& asked = request.supervise();
    const auto* open = asked.id().empty() ? open_for(asked.group()) : nullptr;
    auto& entry = require(open != nullptr ? open->id() : asked.id());
    const auto call = id_of(request);
    if (entry.supervisor == call.lease) {
        appoint_next(entry);
    }
    if (entry.supervisor == 0 || entry.supervisor == asked.in_place_of() ||
        (asked.preferred() && !entry.supervisor_is_preferred)) {
        set_supervisor(entry, call.lease, asked.preferred());
    }
    if (entry.supervisor == call.lease || asked.no_wait() || entry.record.withdrawn()) {
        calls_.answer(call, body_of(entry));
        return;
    }
    const std::pair place(!asked.preferred(), ++arrivals_);
    entry.line.emplace(place, call);
    calls_.park(request,
                {.describe = [&entry](bool) { return "a turn to supervise " + in_quotes(entry.record.group()); },
                 .withdraw = [&entry, place](auto, const auto&) { entry.line.erase(place); }});
}

void Submissions::lease_ended(LeaseId lease) {
    for (auto next = supervised_.lower_bound({lease, ""}); next != supervised_.end() && next->first == lease;
         next = supervised_.lower_bound({lease, ""})) {
        appoint_next(entries_.at(next->second));
    }
}

void Submissions::set_supervisor(Entry& entry, LeaseId lease, bool is_preferred) {
    supervised_.erase({entry.supervisor, entry.record.id()});
    entry.supervisor = lease;
    entry.supervisor_is_preferred = is_preferred;
    if (lease != 0) {
        supervised_.emplace(lease, entry.record.id());
    }
}

void Submissions::appoint_next(Entry& entry) {
    if (entry.line.empty()) {
        set_supervisor(entry, 0, false);
        return;
    }
    const auto next = entry.line.extract(entry.line.begin());
    set_supervisor(entry, next.mapped().lease, !next.key().first);
    calls_.answer(next.mapped(), body_of(entry));
}

void Submissions::answer_line(Entry& entry, const Body& body) {
    for (const auto& [place, call] : std::exchange(entry.line, {})) {
        calls_.answer(call, body);
    }
}

Body Submissions::body_of(const Entry& entry) const {
    v1::Reply reply;
    (*reply.mutable_submission() = view_of(entry)).clear_recipe();
    return to_body(reply);
}

} // namespace rdv::core
