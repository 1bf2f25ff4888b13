#include "server/core/calls/calls.h"

#include <fmt/core.h>

#include "records.pb.h"
#include "support/text.h"

namespace rdv::core {
namespace {

constexpr Duration shortest_report_interval = std::chrono::seconds(1);
constexpr Duration longest_report_interval = std::chrono::seconds(30);

std::string answer_key(std::uint64_t number) {
    return fmt::format("answer/{:016x}", number);
}

} // namespace

Calls::Entry* Calls::find(CallId call) {
    const auto lease = entries_.find(call.lease);
    if (lease == entries_.end()) {
        return nullptr;
    }
    const auto entry = lease->second.find(call.id);
    return entry == lease->second.end() ? nullptr : &entry->second;
}

std::vector<CallId> Calls::calls_of(LeaseId lease) const {
    std::vector<CallId> calls;
    if (const auto found = entries_.find(lease); found != entries_.end()) {
        for (const auto& [id, entry] : found->second) {
            calls.push_back({lease, id});
        }
    }
    return calls;
}

Calls::Entry Calls::remove(CallId call) {
    auto* found = find(call);
    if (found == nullptr) {
        return {};
    }
    auto entry = std::move(*found);
    auto& siblings = entries_.at(call.lease);
    siblings.erase(call.id);
    if (siblings.empty()) {
        entries_.erase(call.lease);
    }
    if (entry.parked) {
        --waiting_;
        for (const auto peer : entry.parked->depends_on) {
            dependents_.erase({peer, call});
        }
    } else if (--entry.kept->unsettled == 0 && !entry.kept->key.empty()) {
        context_.journal.erase_lazily(entry.kept->key);
    }
    return entry;
}

bool Calls::replay_if_known(CallId call) {
    const auto* entry = find(call);
    if (entry == nullptr) {
        return false;
    }
    if (entry->kept) {
        deliver(call, entry->kept->body, Delivery::Kind::after_store, entry->suffix);
    } else if (const auto resumed = entry->parked->wait.resumed) {
        resumed();
    }
    return true;
}

void Calls::check_room(const v1::Request& request) {
    if (const auto found = entries_.find(request.lease()); found != entries_.end()) {
        check_limit("the number of this client's open calls", found->second.size() + 1, limits::calls_per_lease);
    }
    check_limit("the number of leases that this call depends on", static_cast<std::size_t>(request.depends_on_size()),
                limits::calls_per_lease);
}

Time Calls::made_at(const v1::Request& request) const {
    return context_.now() - to_duration(request.waited_ms());
}

void Calls::park(const v1::Request& request, Wait wait) {
    const auto call = id_of(request);
    auto& parked = *(entries_[call.lease][call.id].parked = std::make_unique<Parked>());
    ++waiting_;
    parked.wait = std::move(wait);
    parked.made = made_at(request);
    parked.charge = context_.budget.charge(request.ByteSizeLong());
    if (request.timeout_ms() != 0) {
        parked.timeout =
            context_.agenda.at(parked.made + to_duration(request.timeout_ms()), [this, call] { time_out(call); });
    }
    if (request.report_progress()) {
        parked.report = context_.agenda.after(parked.wait.first_report,
                                              [this, call] { report_progress(call, shortest_report_interval); });
    }
    for (const auto peer : request.depends_on()) {
        // If the peer has already gone, its lease expires as soon as the clock next advances, and that ends this call.
        leases_.expect(peer);
        parked.depends_on.push_back(peer);
        dependents_.emplace(peer, call);
    }
}

void Calls::report_progress(CallId call, Duration next_after) {
    auto& parked = *find(call)->parked;
    auto text = "waiting for " + parked.wait.describe(false);
    if (text != parked.last_report && leases_.stream_of(call.lease) != 0) {
        v1::Reply reply;
        reply.set_progress(text);
        deliver(call, to_body(reply), Delivery::Kind::progress);
        parked.last_report = std::move(text);
    }
    parked.report = context_.agenda.after(next_after, [this, call, next_after] {
        report_progress(call, std::min(2 * next_after, longest_report_interval));
    });
}

void Calls::time_out(CallId call) {
    const auto& parked = *find(call)->parked;
    const auto waited = format_duration(
        std::chrono::round<std::chrono::duration<std::int64_t, std::deci>>(context_.now() - parked.made));
    give_up(call, v1::Error::TIMED_OUT,
            fmt::format("timed out after {} waiting for {}", waited, parked.wait.describe(true)),
            "timed out after " + waited);
}

void Calls::cancel(CallId call) {
    if (const auto* entry = find(call); entry != nullptr && entry->parked) {
        give_up(call, v1::Error::CANCELLED, "gave up waiting for " + entry->parked->wait.describe(false), "gave up");
    }
}

void Calls::give_up(CallId call, v1::Error::Code code, const std::string& message, const std::string& how) {
    const auto withdraw = std::move(remove(call).parked->wait.withdraw);
    const auto body = error_body(code, message);
    keep({{call}}, body, "");
    deliver(call, body, Delivery::Kind::immediate);
    withdraw(code == v1::Error::TIMED_OUT ? code : v1::Error::PEER_GONE, how);
}

void Calls::deliver(CallId call, const Body& body, Delivery::Kind kind, const std::string& suffix) {
    if (const auto stream = leases_.stream_of(call.lease); stream != 0 && call.id != 0) {
        context_.effects.deliveries.push_back({stream, call, body, kind, suffix});
    }
}

void Calls::answer(CallId call, const Body& body, Delivery::Kind kind, const std::string& suffix) {
    remove(call);
    deliver(call, body, kind, suffix);
}

void Calls::keep(const std::vector<Addressee>& addressees, const Body& body, const std::string& key) {
    const auto kept = std::make_shared<Kept>(Kept{body, key, addressees.size(), context_.budget.charge(body->size())});
    for (const auto& [call, suffix] : addressees) {
        remove(call);
        entries_[call.lease][call.id] = {nullptr, kept, suffix};
    }
}

void Calls::answer_once(std::span<const CallId> calls, const Body& body, Delivery::Kind kind) {
    std::vector<Addressee> addressees;
    addressees.reserve(calls.size());
    for (const auto call : calls) {
        addressees.push_back({call});
    }
    answer_each_once(addressees, body, kind);
}

void Calls::answer_each_once(const std::vector<Addressee>& addressees, const Body& body, Delivery::Kind kind) {
    if (addressees.empty()) {
        return;
    }
    const bool differ = std::ranges::any_of(addressees, [](const Addressee& one) { return !one.suffix.empty(); });
    stored::Record record;
    auto& answer = *record.mutable_answer();
    answer.set_number(++last_answer_);
    answer.set_reply(*body);
    for (const auto& [call, suffix] : addressees) {
        auto& stored_call = *answer.add_calls();
        stored_call.set_lease(call.lease);
        stored_call.set_id(call.id);
        if (differ) {
            answer.add_suffixes(suffix);
        }
        deliver(call, body, kind, suffix);
    }
    const auto key = answer_key(answer.number());
    context_.journal.put(key, record);
    keep(addressees, body, key);
}

void Calls::answer_once_in_memory(CallId call, const Body& body) {
    keep({{call}}, body, "");
    deliver(call, body, Delivery::Kind::immediate);
}

void Calls::answer_all_waiting(const Body& body) {
    for (const auto& [lease, calls] : entries_) {
        for (const auto& [id, entry] : calls) {
            if (entry.parked) {
                deliver({lease, id}, body, Delivery::Kind::after_stop);
            }
        }
    }
}

void Calls::settle(CallId call) {
    if (const auto* entry = find(call); entry != nullptr && entry->kept) {
        remove(call);
    }
}

void Calls::keep_only(LeaseId lease, const std::set<std::uint64_t>& open_calls) {
    for (const auto call : calls_of(lease)) {
        if (open_calls.contains(call.id)) {
            continue;
        }
        if (const auto entry = remove(call); entry.parked) {
            entry.parked->wait.withdraw(v1::Error::PEER_GONE, "gave up");
        }
    }
}

void Calls::lease_ended(LeaseId lease, const std::string& how) {
    // Withdrawing one call may answer another of the same lease, which then has to go too.
    while (entries_.contains(lease)) {
        if (const auto entry = remove({lease, entries_.at(lease).begin()->first}); entry.parked) {
            entry.parked->wait.withdraw(v1::Error::PEER_GONE, how);
        }
    }
    for (const auto call : dependents_of(lease)) {
        give_up_on_peer(call, lease, how);
    }
}

void Calls::lease_stays_silent(LeaseId lease, const std::string& how) {
    for (const auto call : dependents_of(lease)) {
        if (!dependents_.contains({lease, call})) {
            continue;
        }
        auto& since = find(call)->parked->heard_without_peer_since;
        if (leases_.stream_of(call.lease) == 0) {
            since.reset();
        } else if (!since) {
            since = context_.now();
        } else if (context_.now() - *since >= context_.lease_period()) {
            give_up_on_peer(call, lease, how);
        }
    }
}

std::vector<CallId> Calls::dependents_of(LeaseId lease) const {
    std::vector<CallId> calls;
    for (auto next = dependents_.lower_bound({lease, {}}); next != dependents_.end() && next->first == lease; ++next) {
        calls.push_back(next->second);
    }
    return calls;
}

void Calls::give_up_on_peer(CallId call, LeaseId peer, const std::string& how) {
    // Ending one call may have answered this one.
    if (!dependents_.contains({peer, call})) {
        return;
    }
    const auto cause = leases_.cause_of_end(peer, how);
    give_up(call, v1::Error::PEER_GONE,
            fmt::format("{}, while this client was waiting for {}", cause, find(call)->parked->wait.describe(false)),
            "gave up because " + cause);
}

void Calls::restore(const stored::Answer& record) {
    std::vector<Addressee> addressees;
    for (int i = 0; i < record.calls_size(); ++i) {
        const auto& call = record.calls(i);
        leases_.expect(call.lease());
        addressees.push_back({{call.lease(), call.id()}, i < record.suffixes_size() ? record.suffixes(i) : ""});
    }
    last_answer_ = std::max(last_answer_, record.number());
    keep(addressees, std::make_shared<const std::string>(record.reply()), answer_key(record.number()));
}

} // namespace rdv::core
