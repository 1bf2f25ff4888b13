// When the scheduler expects to start the jobs that a group lacks, and whether the waiting jobs have enough time left
// until then.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "batch/listing.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// Jobs that are not at the server, and of which the scheduler says the same.
struct Absentees {
    /// The first of them.
    batch::ListedJob job;
    std::vector<std::string> ids;
    /// The latest estimate. 0: one of them has none.
    std::int64_t start_ms = 0;
};

struct Outlook {
    /// The blocked come first.
    std::vector<Absentees> absentees;
    /// Too few of the jobs are able to start.
    bool is_blocked = false;
    /// When the last job that is needed should start. 0: not known.
    std::int64_t start_ms = 0;
    /// Whether the jobs that wait can stay until then.
    std::optional<bool> time_will_last;
    /// Printable clauses: what the scheduler says, and what that means for the jobs that wait.
    std::vector<std::string> lines;
};

/// How many more members must come before the group can run. A group without members does not know that yet.
[[nodiscard]] std::size_t members_needed(const v1::GroupStatus& group);

/// `needed` more members must come. If the group has none yet they are jobs, unless the submission's `ledger` has a
/// sizing, and so counts hosts.
/// `listing` has the group's jobs, and is nothing if no scheduler has answered.
[[nodiscard]] Outlook outlook_of(const v1::GroupStatus& group, std::size_t needed,
                                 const std::optional<batch::Listing>& listing, std::int64_t now_ms,
                                 const v1::Ledger& ledger = {});

} // namespace rdv
