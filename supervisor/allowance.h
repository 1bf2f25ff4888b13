// How many more jobs a submission may get, and how soon. All that it rests on is in the ledger, so it holds across
// supervisors. Does no I/O.
#pragma once

#include "supervisor/job_counts.h"

namespace rdv::submit {

/// Begins the counts anew if the program has been started again, and that of the replacements if it has run long
/// enough.
void renew_allowance(v1::Ledger& ledger, const View& view);
/// For a submission whose sizing has changed, so that the tries so far say nothing about the next.
void begin_anew(v1::Ledger& ledger);
/// More than a whole set of jobs has run out of time since the last start, so that further ones would only do the same.
[[nodiscard]] bool has_set_expired(const v1::Ledger& ledger, const Recipe& recipe);
[[nodiscard]] std::uint32_t allowance_of(const v1::Ledger& ledger, const Recipe& recipe);
/// Charges the ledger's last batch to the allowance.
void count_as_replacements(v1::Ledger& ledger, std::int64_t now_ms);
/// For a batch of which the scheduler has certainly taken nothing.
void refund(v1::Ledger& ledger, const v1::Batch& batch);

/// Enters what the scheduler has made of a batch of replacements.
void note_try(v1::Ledger& ledger, const v1::Batch& batch, const SubmitOutcome& outcome, std::int64_t now_ms);
/// For a submission that lacks no job.
void note_plenty(v1::Ledger& ledger, std::int64_t now_ms);

/// How many jobs the queue seems to have room for beside the `listed` ones. Nothing if no cap is known.
[[nodiscard]] std::optional<std::size_t> room_in_queue(const v1::Ledger& ledger, std::size_t listed);
/// The earliest time for the next try. `is_in_need`: jobs hold their hosts, and the missing ones are no mere spares.
[[nodiscard]] std::int64_t next_try_ms(const v1::Ledger& ledger, bool is_in_need);

/// The hosts that the next batch is to avoid.
[[nodiscard]] Words hosts_to_exclude(const v1::Ledger& ledger);

} // namespace rdv::submit
