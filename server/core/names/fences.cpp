#include "server/core/names/fences.h"

#include <fmt/core.h>
#include <google/protobuf/unknown_field_set.h>

#include "support/text.h"
#include "transport/fence_result.h"

namespace rdv::core {
namespace {

void check_entries(const v1::EnterFence& request) {
    // Ignoring the reserved field `queue` would turn a wait into a MISMATCH, or mix two callers' rounds.
    if (const auto& unknown = v1::EnterFence::GetReflection()->GetUnknownFields(request); !unknown.empty()) {
        throw Refusal(v1::Error::UNSUPPORTED,
                      fmt::format("EnterFence has no field {}; fences do not queue, so use Pair to meet one partner",
                                  unknown.field(0).number()));
    }
    const auto count = static_cast<std::uint32_t>(request.entries_size());
    check_limit("the fence's size", request.size(), limits::fence_entries);
    if (count == 0 || count > request.size()) {
        throw Refusal(v1::Error::INVALID,
                      fmt::format("a fence of size {} cannot be entered with {} entries", request.size(), count));
    }
    std::set<std::uint32_t> ranks;
    for (const auto& entry : request.entries()) {
        if (entry.has_rank() != request.entries(0).has_rank()) {
            throw Refusal(v1::Error::INVALID, "either all entries of a fence have a rank, or none");
        }
        if (entry.has_rank() && (entry.rank() >= request.size() || !ranks.insert(entry.rank()).second)) {
            throw Refusal(v1::Error::INVALID, fmt::format("rank {} is given twice or is not between 0 and {}",
                                                          entry.rank(), request.size() - 1));
        }
    }
}

} // namespace

std::string Fences::title(const Key& key, const Fence& fence) {
    return fmt::format("fence {}{}{}", in_quotes(key.name), key.round != 0 ? fmt::format(" round {}", key.round) : "",
                       fence.group.empty() ? "" : " of group " + in_quotes(fence.group));
}

std::string Fences::missing(const Fence& fence) {
    std::vector<std::int64_t> present;
    for (const auto& [rank, lease] : fence.ranks) {
        present.push_back(rank);
    }
    return fence.ranked ? missing_ranges(present, 0, fence.size - 1) : "";
}

std::string Fences::progress(const Fence& fence, bool in_detail) const {
    auto text = fmt::format("{} of {} arrived", fence.arrived, fence.size);
    // Every waiter asks for a report, so a large fence lists the absent only once, when it fails.
    constexpr std::size_t small_fence = 256;
    if (fence.ranked && (in_detail || fence.arrived <= small_fence)) {
        text += "; missing " + missing(fence);
    } else if (in_detail) {
        constexpr std::size_t most_hosts = 8;
        std::string hosts;
        for (std::size_t i = 0; i < std::min(fence.entrants.size(), most_hosts); ++i) {
            hosts += (i == 0 ? "" : ", ") + printable(leases_.client(fence.entrants[i].call.lease).host());
        }
        text += fmt::format(" (from {}{}); {} missing", hosts, fence.entrants.size() > most_hosts ? ", ..." : "",
                            fence.size - fence.arrived);
    }
    return text;
}

void Fences::check(const Key& key, const Fence& fence, const v1::EnterFence& request, const Entrant& entrant) const {
    const auto mismatch = [&](const std::string& what, LeaseId other) {
        return Refusal(v1::Error::MISMATCH,
                       fmt::format("{} {}; {} waits there", title(key, fence), what, describe(leases_.client(other))));
    };
    const auto first = fence.entrants.front().call.lease;
    if (request.size() != fence.size) {
        throw mismatch(fmt::format("is open with size {}, not {}", fence.size, request.size()), first);
    }
    if (request.entries(0).has_rank() != fence.ranked) {
        throw mismatch(fence.ranked ? "is open with ranks, so give one" : "is open without ranks, so give none", first);
    }
    for (const auto& entry : entrant.entries) {
        if (const auto holder = fence.ranks.find(entry.rank()); holder != fence.ranks.end()) {
            throw mismatch(fmt::format("has rank {} already", entry.rank()), holder->second);
        }
    }
    if (fence.arrived + entrant.entries.size() > fence.size) {
        throw mismatch(fmt::format("has room for only {} more", fence.size - fence.arrived), first);
    }
}

void Fences::check_limits(const Key& key, const v1::EnterFence& request, const Entrant& entrant) {
    const auto open = fences_.find(key);
    try {
        for (const auto& entry : request.entries()) {
            check_limit("the fence entry's size in bytes", entry.data().size(), limits::value_bytes);
        }
        check_limit("the size of all the fence's entries in bytes",
                    (open == fences_.end() ? 0 : open->second.bytes) + entrant.bytes, limits::fence_bytes);
        context_.budget.check_room(entrant.bytes);
    } catch (const Refusal& refusal) {
        if (open != fences_.end()) {
            overflow(key, refusal, entrant);
        }
        throw;
    }
}

void Fences::overflow(const Key& key, const Refusal& refusal, const Entrant& entrant) {
    // The error is kept long enough for ranks that enter at about the same time, but not so long that it hits the
    // program's next run.
    constexpr std::chrono::seconds remembered_for{30};
    const auto& fence = fences_.at(key);
    Overflow overflow{refusal.with_message(fmt::format("{} failed when {} came: {}", title(key, fence),
                                                       describe(leases_.client(entrant.call.lease)), refusal.what())),
                      fence.size,
                      fence.arrived + entrant.entries.size(),
                      {entrant.call.lease}};
    std::vector<CallId> calls;
    for (const auto& other : fence.entrants) {
        calls.push_back(other.call);
        overflow.told.insert(other.call.lease);
    }
    calls_.answer_once(calls, overflow.refusal.body());
    history_.record(v1::Event::FENCE_FAILED, key.name, overflow.refusal.what());
    if (overflow.arrived < overflow.size) {
        overflow.expiry = context_.agenda.after(remembered_for, [this, key] { overflows_.erase(key); });
        overflow.charge = context_.budget.charge(key.name.size() + overflow.told.size() * sizeof(LeaseId));
        overflows_.insert_or_assign(key, std::move(overflow));
    }
    fences_.erase(key);
}

void Fences::check_overflow(const Key& key, const v1::EnterFence& request, const Entrant& entrant) {
    const auto found = overflows_.find(key);
    if (found == overflows_.end()) {
        return;
    }
    auto& overflow = found->second;
    // A client that already got the error and enters again is beginning a new round.
    if (request.size() != overflow.size || !overflow.told.insert(entrant.call.lease).second) {
        overflows_.erase(found);
        return;
    }
    const std::string message = overflow.refusal.what();
    overflow.arrived += entrant.entries.size();
    if (overflow.arrived >= overflow.size) {
        overflows_.erase(found);
    }
    throw Refusal(v1::Error::LIMIT, message);
}

bool Fences::Fence::is_complete() const {
    const auto is_absent = [this](std::uint32_t rank) { return rank < size && !ranks.contains(rank); };
    return arrived + (excused ? static_cast<std::size_t>(std::ranges::count_if(*excused, is_absent)) : 0) >= size;
}

void Fences::enter(const v1::Request& request, const std::string& group, const std::set<std::uint32_t>& excused) {
    const auto& enter = request.enter_fence();
    check_entries(enter);
    const Key key{enter.step_id() != 0 ? enter.step_id() : enter.group_id(), enter.name(), enter.round()};
    const auto call = id_of(request);
    Entrant entrant{call, {enter.entries().begin(), enter.entries().end()}, request.ByteSizeLong()};
    check_overflow(key, enter, entrant);
    if (const auto open = fences_.find(key); open != fences_.end()) {
        check(key, open->second, enter, entrant);
    }
    check_limits(key, enter, entrant);
    auto& fence =
        fences_.try_emplace(key, Fence{group, enter.size(), enter.entries(0).has_rank(), context_.now()}).first->second;
    admit(fence, std::move(entrant));
    if (enter.without_lost_parts() && enter.step_id() != 0 && fence.ranked) {
        fence.excused = excused;
    }
    calls_.park(request,
                {.describe =
                     [this, key](bool in_detail) {
                         const auto& open = fences_.at(key);
                         return fmt::format("{}: {}", title(key, open), progress(open, in_detail));
                     },
                 .withdraw = [this, key, call](auto code, const auto& how) { withdraw(key, call, code, how); }});
    if (fence.is_complete()) {
        release(key, fence);
    }
}

void Fences::excuse(std::uint64_t owner, std::uint32_t rank) {
    for (auto next = fences_.lower_bound({owner}); next != fences_.end() && next->first.owner == owner;) {
        auto& [key, fence] = *next++;
        if (fence.excused && fence.excused->insert(rank).second && fence.is_complete()) {
            release(Key(key), fence);
        }
    }
}

void Fences::admit(Fence& fence, Entrant entrant) {
    if (fence.ranked) {
        for (const auto& entry : entrant.entries) {
            fence.ranks.emplace(entry.rank(), entrant.call.lease);
        }
    }
    fence.arrived += entrant.entries.size();
    fence.bytes += entrant.bytes;
    fence.entrants.push_back(std::move(entrant));
}

void Fences::release(const Key& key, Fence& fence) {
    v1::Reply reply;
    auto& result = *reply.mutable_fence();
    for (std::uint32_t i = 0; i < fence.size; ++i) {
        result.add_data();
    }
    std::vector<CallId> calls;
    int next = 0;
    for (auto& entrant : fence.entrants) {
        calls.push_back(entrant.call);
        for (auto& entry : entrant.entries) {
            result.mutable_data(fence.ranked ? static_cast<int>(entry.rank()) : next++)->swap(*entry.mutable_data());
        }
    }
    pack(result);
    calls_.answer_once(calls, to_body(reply));
    history_.record(v1::Event::FENCE_RELEASED, key.name,
                    fmt::format("{} released all {}", title(key, fence), fence.size));
    fences_.erase(key);
}

void Fences::withdraw(const Key& key, CallId call, v1::Error::Code code, const std::string& how) {
    auto& fence = fences_.at(key);
    // The server decides whether that part is lost, or the step has failed.
    if (fence.excused && fence.entrants.size() > 1) {
        fence.arrived -= std::erase_if(fence.ranks, [&](const auto& held) { return held.second == call.lease; });
        std::erase_if(fence.entrants, [&](const Entrant& entrant) { return entrant.call == call; });
        return;
    }
    const auto message = fmt::format("{} failed because {} {}: {}", title(key, fence),
                                     describe(leases_.client(call.lease)), how, progress(fence, true));
    std::vector<CallId> others;
    for (const auto& entrant : fence.entrants) {
        if (entrant.call != call) {
            others.push_back(entrant.call);
        }
    }
    calls_.answer_once(others, error_body(code, message));
    history_.record(v1::Event::FENCE_FAILED, key.name, message);
    fences_.erase(key);
}

void Fences::fail_private(std::uint64_t owner, const Refusal& refusal, std::optional<std::size_t> size) {
    const auto body = refusal.body();
    for (auto next = fences_.lower_bound({owner}); next != fences_.end() && next->first.owner == owner;) {
        auto& [key, fence] = *next;
        if (size && (fence.size != *size || fence.excused)) {
            ++next;
            continue;
        }
        for (const auto& entrant : fence.entrants) {
            calls_.answer(entrant.call, body);
        }
        history_.record(v1::Event::FENCE_FAILED, key.name,
                        fmt::format("{} failed: {}", title(key, fence), refusal.what()));
        next = fences_.erase(next);
    }
}

void Fences::report(v1::Status& status) const {
    for (const auto& [key, fence] : fences_) {
        auto& entry = *status.add_fences();
        entry.set_name(key.name);
        entry.set_round(key.round);
        entry.set_group(fence.group);
        entry.set_size(fence.size);
        entry.set_arrived(static_cast<std::uint32_t>(fence.arrived));
        entry.set_missing(missing(fence));
        entry.set_opened_ms(to_ms(fence.opened));
    }
}

} // namespace rdv::core
