// How to ask for the hosts of `rdv submit --nodes`: in jobs of which size, and with which time limit. Does no I/O.
//
// docs/performance.md has the measurements on which the choices rest.
#pragma once

#include "supervisor/job_counts.h"

namespace rdv::submit {

/// --time, and for jobs that must wait for each other as much time for that as the site allows. 0 where rdv
/// cannot ask for time, as with --submit-command.
[[nodiscard]] std::int64_t limit_for(const Recipe& recipe, bool must_wait);

/// The ledger's, or else the one to begin with. Throws std::invalid_argument if --split cannot be honoured.
[[nodiscard]] v1::Sizing sizing_of(const Recipe& recipe, const v1::Ledger& ledger = {});

/// After the scheduler has turned the jobs down with these words. Nothing unless smaller or shorter ones may do.
[[nodiscard]] std::optional<v1::Sizing> sizing_after_refusal(const Recipe& recipe, const v1::Sizing& sizing,
                                                             const std::string& words);

/// Whether a large job has long been queued without an estimate, and smaller ones could be tried instead.
[[nodiscard]] bool seems_to_starve(const Recipe& recipe, const v1::Ledger& ledger, const Queue& queue,
                                   std::int64_t now_ms);

/// Changes the ledger's sizing if the queue has proved it wrong, and marks the batches that must make way.
/// Returns whether it has.
[[nodiscard]] bool revise_sizing(v1::Ledger& ledger, const View& view, const Queue& queue,
                                 const JobsAtServer& at_server);

/// The next batch for a shape that lacks `missing` of the jobs, or hosts, that its recipe counts. The batch may cover
/// only some of them. It has no jobs if they would be too small to run alone, while `must_run_alone` is set.
[[nodiscard]] v1::Batch next_batch(const Recipe& shape, const v1::Ledger& ledger, std::uint32_t missing,
                                   bool must_run_alone);

/// Whether a job of so many hosts would idle until another has started, although it was given no time for that.
[[nodiscard]] bool is_too_small(const Recipe& recipe, const v1::Sizing& sizing, std::uint32_t nodes);

} // namespace rdv::submit
