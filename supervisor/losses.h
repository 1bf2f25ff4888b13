// What follows from the ways in which a submission's jobs have ended: which hosts are sick, and whether a run that has
// no job left was meant to end. Does no I/O.
#pragma once

#include <set>

#include "supervisor/job_counts.h"

namespace rdv::submit {

/// Enters the hosts on which jobs have died, and clears those that have served their time.
/// Returns whether another host is avoided from now on. `waiters` are as from `note_waiters`.
bool note_losses(v1::Ledger& ledger, const View& view, const Queue& queue, const std::set<std::string>& waiters);
/// Adds the jobs that have waited for long, or to near their limit. If they fail, they have most likely just given up.
void note_waiters(std::set<std::string>& waiters, const View& view);

/// For a submission that has no job at the server: whether it is to get more. It is not if its jobs were cancelled,
/// or if new ones would fail as the first did. Takes note in the ledger of jobs that are still queued.
[[nodiscard]] bool goes_on_without_jobs(v1::Ledger& ledger, const View& view, const Queue& queue);

} // namespace rdv::submit
