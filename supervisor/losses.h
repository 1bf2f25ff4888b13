// What follows from the ways in which a submission's jobs have ended: which hosts are sick, and whether a run that has
// no job left was meant to end. Does no I/O.
#pragma once

#include <set>

#include "supervisor/job_counts.h"

namespace rdv::submit {

class Losses {
public:
    void observe(const View& view);

    /// Enters the hosts on which jobs have died, and clears those that have served their time. Returns whether another
    /// host is avoided from now on.
    [[nodiscard]] bool note_sick_hosts(v1::Ledger& ledger, const View& view, const Queue& queue) const;

    /// Whether the submission is to get more jobs. It is not if all were cancelled, or if new ones would fail as the
    /// first did. Nothing if it has no job, and the scheduler has yet to tell how the last ones have ended.
    [[nodiscard]] std::optional<bool> goes_on(v1::Ledger& ledger, const View& view, const Queue& queue, bool has_any);

private:
    /// The jobs that have had a place, or have waited for long. Their exit statuses say nothing about their hosts.
    std::set<std::string> proven_;
    std::optional<std::int64_t> unexplained_since_ms_;
};

} // namespace rdv::submit
