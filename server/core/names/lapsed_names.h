// The names that went because their client was out of contact. It may only have been cut off or paused, so they are
// stored aside for its return.
#pragma once

#include <set>
#include <unordered_map>

#include "records.pb.h"
#include "server/core/context.h"

namespace rdv::core {

class LapsedNames {
public:
    explicit LapsedNames(Context& context) : context_(context) {}

    void add(stored::Name name);
    void restore(const stored::Name& name);
    /// Removes and returns those of the lease.
    [[nodiscard]] std::vector<stored::Name> take(LeaseId lease);

private:
    struct OfLease {
        std::vector<stored::Name> names;
        Alarm expiry;
    };

    void forget(LeaseId lease) { static_cast<void>(take(lease)); }

    Context& context_;
    std::unordered_map<LeaseId, OfLease> by_lease_;
    /// When each lease's names lapsed, oldest first.
    std::set<std::pair<std::int64_t, LeaseId>> order_;
    std::size_t bytes_ = 0;
};

} // namespace rdv::core
