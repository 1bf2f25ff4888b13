// Published names, and the lookups that wait for them.
#pragma once

#include "server/core/calls/history.h"
#include "server/core/names/lapsed_names.h"

namespace rdv::core {

class Names {
public:
    Names(Context& context, Leases& leases, Calls& calls, History& history)
        : context_(context), leases_(leases), calls_(calls), history_(history), lapsed_(context) {}

    void publish(const v1::Request& request);
    void lookup(const v1::Request& request);
    void unpublish(const v1::Request& request);
    /// Publishes again what went with an earlier lease of this id.
    void lease_opened(LeaseId lease, const v1::OpenLease& open);
    void lease_ended(LeaseId lease, const std::string& how);

    void restore(const stored::Name& record);
    void report(v1::Status& status) const;

private:
    struct Name {
        Body reply;
        std::size_t value_bytes = 0;
        LeaseId owner = 0;
        v1::Client publisher;
        std::int64_t published_ms = 0;
        /// The journal's batch that holds it.
        std::uint64_t batch = 0;
        std::uint64_t call = 0;
        Charge charge;
    };
    /// In order of arrival.
    using Queue = std::set<std::pair<Time, CallId>>;
    struct Waiters {
        Queue readers;
        Queue takers;
    };

    void add(const stored::Name& name, std::string_view verb);
    void insert(const stored::Name& record, std::uint64_t batch);
    void forget(const std::string& name);
    void remove(const std::string& name, const std::string& why);
    void take(const std::string& name, CallId call);
    void serve_waiters(const std::string& name);
    void drop_if_idle(const std::string& name);

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    LapsedNames lapsed_;
    std::unordered_map<std::string, Name> names_;
    std::set<std::pair<LeaseId, std::string>> owned_;
    std::unordered_map<std::string, Waiters> waiters_;
};

} // namespace rdv::core
