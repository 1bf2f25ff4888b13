// The way into a group: gathering until the seal, and admitting late jobs after it.
// Nothing here is stored; after a restart the waiting jobs ask again.
#pragma once

#include "server/core/runs.h"

namespace rdv::core {

class Admissions {
public:
    Admissions(Context& context, Leases& leases, Calls& calls, History& history, Runs& runs)
        : context_(context), leases_(leases), calls_(calls), history_(history), runs_(runs) {}

    void join(const v1::Request& request);
    void await_late_jobs(const v1::Request& request);
    void admit_late_jobs(const v1::Request& request);
    void cancel(const v1::Request& request);
    void group_ended(const v1::GroupStatus& group);

    /// Adds every group, or with a name only that one, with its ranks.
    void report(v1::Status& status, const std::string& only) const;
    [[nodiscard]] bool is_gathering(const std::string& name) const;

private:
    /// Everybody who waits on one group name.
    struct Door {
        Door(Admissions& owner, const std::string& name);

        WaitingRoom room;
        Alarm last_call;
        bool last_call_over = false;
        /// Members that have left the running group and want the next one of its name.
        std::map<CallId, Applicant> returners;
        /// AwaitLateJobs calls, with the number that each knows.
        std::map<CallId, std::uint32_t> counters;
        std::optional<CallId> admitter;
    };

    Door& door(const std::string& name);
    void route(Applicant applicant);
    void route_to_running(Applicant applicant, const v1::GroupStatus& group);
    void refuse(const Applicant& applicant, v1::Error::Code code, const std::string& reason);
    void reroute_all(Door& door);
    void withdraw(const std::string& name, CallId call, const std::string& how);
    [[nodiscard]] std::string progress(const std::string& name, CallId call, bool in_detail) const;
    [[nodiscard]] static v1::GroupStatus gathering_status(const Door& door);

    void reconsider(const std::string& name);
    void consider_seal(Door& door, const std::string& name);
    void consider_growth(Door& door, const v1::GroupStatus& group);

    Context& context_;
    Leases& leases_;
    Calls& calls_;
    History& history_;
    Runs& runs_;
    std::map<std::string, Door> doors_;
};

} // namespace rdv::core
