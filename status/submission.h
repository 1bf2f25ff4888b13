// What a status says about a submission and its group, for the core, the supervisor and the commands alike.
#pragma once

#include <string>
#include <vector>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

[[nodiscard]] bool has_ended(const v1::GroupStatus& group);
/// Whether the group may have ended because the scheduler requeued its jobs, which then come to form it again.
[[nodiscard]] bool may_form_again(const v1::GroupStatus& group);
/// It waits, runs or stands by, though it may be out of contact.
[[nodiscard]] bool is_present(const v1::Member& job);
/// Former ones too.
[[nodiscard]] std::vector<const v1::Member*> all_members(const v1::GroupStatus& group);
[[nodiscard]] std::uint32_t jobs_present(const v1::GroupStatus& group);
[[nodiscard]] bool is_part_of(const std::string& submission, const v1::GroupStatus& group);

/// Whether the program is warned of its deadline, and then started again.
[[nodiscard]] bool goes_on_from_checkpoints(const v1::Policy& policy);

/// A job that has no ranks to run gives up its place when it has this little time left. That is --need. Without it a
/// submitted job, which gets a successor, keeps a tenth of its time before the warning, and ten minutes at most.
/// One that was given time to wait keeps all of --time, unless the program goes on from checkpoints.
[[nodiscard]] std::uint64_t need_ms_of(const v1::Job& job, const v1::Policy& policy);

/// The hosts that further jobs of the submission are kept from.
[[nodiscard]] std::vector<std::string> avoided_hosts(const v1::Ledger& ledger);
/// The same as a clause.
[[nodiscard]] std::string sick_hosts_of(const v1::Ledger& ledger, const std::string& scheduler);

/// Null if the group has none that is open.
[[nodiscard]] const v1::Submission* open_submission(const v1::Status& status, const std::string& group);
/// Whether it is open, and has no group in the status, since none of its jobs is at the server.
[[nodiscard]] bool is_queued(const v1::Submission& submission, const v1::Status& status);
/// The group's submission of which that holds, or null.
[[nodiscard]] const v1::Submission* queued_submission(const v1::Status& status, const std::string& group);

/// What the scheduler calls its jobs, from the batch at `first_offset` on.
[[nodiscard]] std::vector<std::string> scheduler_ids(const v1::Submission& submission, std::uint32_t first_offset = 0);
/// "slurm job 17", for the same ids.
[[nodiscard]] std::string title_of(const v1::Submission& submission, std::uint32_t first_offset = 0);
/// "none of its jobs has come", or that they have left again.
[[nodiscard]] const char* absence_of_jobs(const v1::Submission& submission);
/// Clauses about the hosts that it avoids, and about jobs that the scheduler refuses.
[[nodiscard]] std::vector<std::string> troubles_of(const v1::Submission& submission);
/// Clauses about how rdv asks for its hosts, and when the scheduler expects them, if that is after `now_ms`.
[[nodiscard]] std::vector<std::string> plan_of(const v1::Submission& submission, std::int64_t now_ms);
/// A sentence for the user about a queued submission.
[[nodiscard]] std::string nobody_has_come(const v1::Submission& submission);

} // namespace rdv
