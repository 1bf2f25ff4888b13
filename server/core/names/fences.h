// The open fences. They are not stored, because agents enter them again after a restart. Only a fence's result is
// stored.
#pragma once

#include "server/core/calls/history.h"

namespace rdv::core {

class Fences {
public:
    Fences(Context& context, Leases& leases, Calls& calls, History& history)
        : context_(context), leases_(leases), calls_(calls), history_(history) {}

    /// `group` is the name of the group that the fence is private to, if any. `excused` is for a fence that has
    /// `without_lost_parts`: the ranks that it does not wait for.
    void enter(const v1::Request& request, const std::string& group, const std::set<std::uint32_t>& excused = {});
    /// Those of the step's fences that go on without lost parts no longer wait for this one.
    void excuse(std::uint64_t owner, std::uint32_t rank);
    /// Ends the fences that are private to a group or a step: all of them, or those of one size that need everybody.
    void fail_private(std::uint64_t owner, const Refusal& refusal, std::optional<std::size_t> size = std::nullopt);
    void report(v1::Status& status) const;

private:
    struct Key {
        /// The id of the step or the group that the fence is private to, or 0.
        std::uint64_t owner = 0;
        std::string name;
        std::uint64_t round = 0;
        bool operator<(const Key& other) const {
            return std::tie(owner, name, round) < std::tie(other.owner, other.name, other.round);
        }
    };
    struct Entrant {
        CallId call;
        std::vector<v1::FenceEntry> entries;
        std::size_t bytes = 0;
    };
    struct Fence {
        std::string group;
        std::uint32_t size = 0;
        bool ranked = false;
        Time opened;
        std::vector<Entrant> entrants;
        /// Who holds each rank that has entered.
        std::map<std::uint32_t, LeaseId> ranks;
        std::size_t arrived = 0;
        std::size_t bytes = 0;
        /// Only if it goes on without lost parts.
        std::optional<std::set<std::uint32_t>> excused;

        [[nodiscard]] bool is_complete() const;
    };
    /// A round that went past a limit before all had come. The rest get the same error.
    struct Overflow {
        Refusal refusal;
        std::uint32_t size = 0;
        std::size_t arrived = 0;
        std::set<LeaseId> told;
        Alarm expiry;
        Charge charge;
    };

    [[nodiscard]] static std::string title(const Key& key, const Fence& fence);
    [[nodiscard]] static std::string missing(const Fence& fence);
    [[nodiscard]] std::string progress(const Fence& fence, bool in_detail) const;
    void check(const Key& key, const Fence& fence, const v1::EnterFence& request, const Entrant& entrant) const;
    /// Throws a Refusal if the entrant would go past a limit, and then fails all who wait there too.
    void check_limits(const Key& key, const v1::EnterFence& request, const Entrant& entrant);
    void overflow(const Key& key, const Refusal& refusal, const Entrant& entrant);
    /// Throws a Refusal if the entrant belongs to a round that has overflowed.
    void check_overflow(const Key& key, const v1::EnterFence& request, const Entrant& entrant);
    static void admit(Fence& fence, Entrant entrant);
    void release(const Key& key, Fence& fence);
    void withdraw(const Key& key, CallId call, v1::Error::Code code, const std::string& how);

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    std::map<Key, Fence> fences_;
    std::map<Key, Overflow> overflows_;
};

} // namespace rdv::core
