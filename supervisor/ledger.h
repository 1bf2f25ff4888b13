// How a submission's ledger changes as jobs are submitted, found and ended. Does no I/O.
#pragma once

#include <map>
#include <optional>

#include "batch/listing.h"
#include "rdv/v1/rdv.pb.h"
#include "support/shell_words.h"

namespace rdv::submit {

/// What came of handing a batch to the scheduler.
struct SubmitOutcome {
    enum class Kind {
        submitted,
        /// No command has run.
        not_asked,
        /// The same, for a reason of the supervisor's own.
        given_up,
        refused,
        /// Refused, because the user may have no more jobs in the queue.
        queue_full,
        /// A command has failed in a way that does not tell whether the scheduler has the jobs.
        uncertain,
    };
    Kind kind = Kind::submitted;
    Words ids;
    /// For the user, unless the jobs are submitted.
    std::string complaint;
};

/// What the scheduler has of a submission.
struct Queue {
    batch::Listing jobs;
    /// The ids that were found under the tags of unconfirmed batches, by the batches' offsets.
    std::map<std::uint32_t, Words> found;
    /// How many of the user's jobs run, the submission's included. It is asked only while a cap holds jobs back.
    std::optional<std::size_t> users_running_jobs;
    /// As in batch::Scheduler. It is asked only while a large job seems to starve.
    std::optional<bool> has_reservations;

    /// Whether the user is known to run nothing but the submission's jobs, of which `own` run.
    [[nodiscard]] bool has_no_other_jobs(std::size_t own) const {
        return users_running_jobs && *users_running_jobs <= own;
    }
};

/// Its ids may be incomplete, so its tag must be sought.
[[nodiscard]] inline bool is_unconfirmed(const v1::Batch& batch) {
    return batch.state() != v1::Batch::SUBMITTED;
}

/// Gives the batch its offset, and returns it as the ledger's last.
v1::Batch& add_batch(v1::Ledger& ledger, const v1::Batch& batch);

/// How much each of its jobs counts in its recipe: its hosts with --nodes, and otherwise 1.
[[nodiscard]] inline std::uint32_t weight_of(const v1::Batch& batch) {
    return std::max(batch.nodes(), 1U);
}

/// False if the ledger no longer has the batch at `offset`.
[[nodiscard]] bool enter_outcome(v1::Ledger& ledger, std::uint32_t offset, const SubmitOutcome& outcome,
                                 std::int64_t now_ms);

/// Enters the ids that were found, and drops the batches whose jobs can no longer turn up. The scheduler was asked
/// after `now_ms`.
void enter_findings(v1::Ledger& ledger, const Queue& queue, std::int64_t now_ms);

/// The listed jobs of the batch, ended ones included.
[[nodiscard]] batch::Listing jobs_of(const v1::Batch& batch, const Queue& queue);

} // namespace rdv::submit
