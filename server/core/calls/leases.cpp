#include "server/core/calls/leases.h"

#include "support/text.h"

namespace rdv::core {

bool Leases::heard_from(StreamId stream) {
    if (!streams_.contains(stream) && std::ranges::count(context_.effects.silent_streams, stream) > 0) {
        return false;
    }
    const auto [entry, is_new] = streams_.try_emplace(stream);
    entry->second.last_heard = context_.now();
    heartbeats_.heard_from(stream);
    if (is_new) {
        check_silence(stream);
    }
    return true;
}

void Leases::check_silence(StreamId id) {
    auto& stream = streams_.at(id);
    const auto deadline = stream.last_heard + context_.lease_period();
    if (context_.now() < deadline) {
        stream.silence_check = context_.agenda.at(deadline, [this, id] { check_silence(id); });
        return;
    }
    context_.effects.silent_streams.push_back(id);
    for (const auto lease : detach(id)) {
        await_return(lease, deadline);
    }
}

void Leases::stream_broke(StreamId stream) {
    const auto found = streams_.find(stream);
    if (found == streams_.end()) {
        return;
    }
    // If the stream was silent before it broke, the network may be at fault and the client alive, so it gets the full
    // time of a lease.
    const auto last_heard = found->second.last_heard;
    const auto deadline = last_heard + context_.lease_period();
    const bool was_silent =
        context_.now() - last_heard > 3 * context_.settings.heartbeat() + context_.longest_extension;
    for (const auto id : detach(stream)) {
        if (was_silent) {
            await_return(id, deadline);
        } else {
            leases_.at(id).expiry = context_.agenda.after(context_.settings.resume_grace,
                                                          [this, id] { end(id, "was killed or lost its connection"); });
        }
    }
}

std::set<LeaseId> Leases::detach(StreamId id) {
    auto carried = std::move(streams_.at(id).leases);
    streams_.erase(id);
    heartbeats_.forget(id);
    for (const auto carried_id : carried) {
        auto& lease = leases_.at(carried_id);
        lease.stream = 0;
        lease.out_of_contact = true;
    }
    return carried;
}

void Leases::await_return(LeaseId id, Time deadline) {
    leases_.at(id).expiry = context_.agenda.at(deadline, [this, id] { fell_silent(id); });
}

void Leases::fell_silent(LeaseId id) {
    auto& lease = leases_.at(id);
    if (lease.parent != 0 && stream_of(lease.parent) == 0) {
        return;
    }
    if (lease.pins == 0 || lease.parent != 0) {
        end(id, "was silent for " + format_duration(context_.lease_period()));
    } else if (!std::exchange(lease.unreachable, true)) {
        observer_.reachability_changed(id, false);
    }
}

void Leases::restart_clocks(Time now) {
    for (auto& [id, stream] : streams_) {
        stream.last_heard = now;
    }
    for (const auto& [id, lease] : leases_) {
        if (lease.expiry.pending()) {
            await_return(id, now + context_.lease_period());
        }
    }
}

void Leases::open(LeaseId id, StreamId stream, const v1::OpenLease& request) {
    const auto& client = request.client();
    const bool has_lapsed = request.reopens() && !exists(id) && !context_.just_started();
    auto& lease = leases_[id];
    lease.last_lapse = has_lapsed ? context_.now() : lease.last_lapse;
    set_parent(id, request.parent());
    if (lease.stream != 0) {
        streams_.at(lease.stream).leases.erase(id);
    }
    streams_.at(stream).leases.insert(id);
    lease.stream = stream;
    lease.out_of_contact = false;
    lease.client = client;
    lease.expiry = {};
    lease.charge = context_.budget.charge(client.ByteSizeLong());
    if (!lease.asked.empty()) {
        call_roll(lease);
    }
    // The client does not reopen a child lease that it closed while out of contact, so such a child must expire.
    for (const auto child : children_of(id)) {
        if (leases_.at(child).out_of_contact) {
            await_return(child, context_.now() + context_.settings.resume_grace);
        }
    }
    const bool was_expected = std::exchange(lease.expected, false);
    if (std::exchange(lease.unreachable, false) || (was_expected && lease.pins > 0)) {
        observer_.reachability_changed(id, true);
    }
}

void Leases::reserve(LeaseId id, LeaseId parent) {
    auto& lease = leases_[id];
    if (lease.stream == 0) {
        lease.client = client(parent);
        lease.expiry = {};
        set_parent(id, parent);
    }
}

void Leases::set_parent(LeaseId id, LeaseId parent) {
    children_.erase({std::exchange(leases_.at(id).parent, parent), id});
    if (parent != 0) {
        children_.emplace(parent, id);
    }
}

std::vector<LeaseId> Leases::children_of(LeaseId id) const {
    std::vector<LeaseId> children;
    for (auto next = children_.lower_bound({id, 0}); next != children_.end() && next->first == id; ++next) {
        children.push_back(next->second);
    }
    return children;
}

void Leases::expect(LeaseId id) {
    if (const auto [entry, is_new] = leases_.try_emplace(id); is_new) {
        entry->second.expected = true;
        await_return(id, ended_.contains(id) ? context_.started : context_.returns_by);
    }
}

void Leases::end(LeaseId id, const std::string& how) {
    // The observer still finds the client's description, but can no longer reach it.
    auto& lease = leases_.at(id);
    if (lease.stream != 0) {
        streams_.at(std::exchange(lease.stream, 0)).leases.erase(id);
        lease.ended_in_contact = true;
    }
    observer_.ended(id, how);
    for (const auto child : children_of(id)) {
        end(child, how);
    }
    set_parent(id, 0);
    auto cause = cause_of_end(id, how);
    leases_.erase(id);
    ended_[id] = {std::move(cause), context_.agenda.after(context_.settings.lease, [this, id] { ended_.erase(id); })};
}

std::string Leases::cause_of_end(LeaseId id, const std::string& how) const {
    if (!client(id).host().empty()) {
        return describe(client(id)) + " " + how;
    }
    const auto earlier = ended_.find(id);
    return earlier == ended_.end() ? "its peer is gone" : earlier->second.cause;
}

void Leases::end_unless_open(LeaseId id, const std::string& how) {
    if (const auto found = leases_.find(id); found != leases_.end() && found->second.stream == 0) {
        found->second.expiry = context_.agenda.after({}, [this, id, how] { end(id, how); });
    }
}

bool Leases::is_out_of_contact(LeaseId id) const {
    const auto& lease = leases_.at(id);
    return lease.out_of_contact || lease.unreachable ||
           (lease.expected &&
            context_.now() >= context_.started + context_.settings.resume_grace + context_.longest_extension);
}

void Leases::pin(LeaseId id) {
    ++leases_.at(id).pins;
}

void Leases::unpin(LeaseId id) {
    auto& lease = leases_.at(id);
    if (--lease.pins == 0 && lease.unreachable) {
        await_return(id, context_.now());
    }
}

Leases::Question Leases::ask(LeaseId id, std::function<void()> on_present) {
    auto question = std::make_shared<std::function<void()>>(std::move(on_present));
    auto& lease = leases_.at(id);
    std::erase_if(lease.asked, [](const Asked& asked) { return asked.question.expired(); });
    lease.asked.push_back({roll_calls_ + 1, question});
    call_roll(lease);
    return question;
}

void Leases::call_roll(Lease& lease) {
    ++roll_calls_;
    if (lease.stream != 0) {
        context_.effects.roll_calls.push_back({lease.stream, roll_calls_});
    }
}

void Leases::answer_roll_call(StreamId stream, std::uint64_t number) {
    std::vector<Asked> answered;
    for (const auto id : streams_.at(stream).leases) {
        auto& asked = leases_.at(id).asked;
        const auto later = std::ranges::find_if(asked, [&](const Asked& one) { return one.roll_call > number; });
        answered.insert(answered.end(), asked.begin(), later);
        asked.erase(asked.begin(), later);
    }
    for (const auto& asked : answered) {
        if (const auto question = asked.question.lock()) {
            (*question)();
        }
    }
}

StreamId Leases::stream_of(LeaseId id) const {
    const auto found = leases_.find(id);
    return found == leases_.end() ? 0 : found->second.stream;
}

} // namespace rdv::core
