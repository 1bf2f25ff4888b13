// What a group's members tell about it: who is absent, what each is doing, and where the ranks are.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// The explicit index, else the array index.
[[nodiscard]] std::optional<std::int64_t> index_of(const v1::Job& job);

struct Absence {
    std::size_t jobs = 0;
    /// Ranges such as "2,5-7". Empty unless the jobs are numbered without holes from their array's start, 0 or 1.
    std::string indices;
    /// The indices are counted from 0, but the jobs that are present would fit a numbering from 1 as well.
    bool assumes_zero = false;
    /// With `indices`: where the numbering begins.
    std::int64_t first_index = 0;

    /// "4 missing: index 2,5-7".
    [[nodiscard]] std::string text() const;
};

/// `present` is in rank order.
[[nodiscard]] Absence absence_among(const std::vector<const v1::Member*>& present, std::uint32_t jobs);
/// Nobody is absent from a group that no longer gathers.
[[nodiscard]] Absence absence_in(const v1::GroupStatus& group);

[[nodiscard]] std::uint64_t ranks_in(const v1::GroupStatus& group);

[[nodiscard]] std::uint64_t slots_in(const v1::GroupStatus& group);
/// The slots that the ranks of the group's running steps take up.
[[nodiscard]] std::uint64_t busy_slots_in(const v1::GroupStatus& group);
/// Jobs that stand by for a place in a group of launchers.
[[nodiscard]] std::uint32_t spares_in(const v1::GroupStatus& group);

/// It has started, and some of its ranks may still run.
[[nodiscard]] bool is_under_way(const v1::StepStatus& step);
/// The group is held or has restarted, so its steps tell more than its members do.
[[nodiscard]] bool has_many_steps(const v1::GroupStatus& group);

/// The attempt has ended after its warning, as planned, and the run has not failed for that.
[[nodiscard]] bool is_handover(const v1::GroupStatus& group, const v1::StepStatus& step);

/// The step's state, or "handed over".
[[nodiscard]] std::string activity_of(const v1::GroupStatus& group, const v1::StepStatus& step);
/// The member's state, or where one fits better: "exiting", "interrupted", "handed over", "idle" or "spare".
[[nodiscard]] std::string activity_of(const v1::GroupStatus& group, const v1::Member& member);

/// Points into the group.
struct RankProcess {
    /// Nothing for a process that waits.
    std::optional<std::uint64_t> rank;
    /// Null for the rank of a held group's step.
    const v1::Member* member = nullptr;
    /// Null if the job has not reported this rank.
    const v1::Client* client = nullptr;
    std::string state;
    /// Only in a held group.
    const v1::StepStatus* step = nullptr;
};

/// One for each rank. While no ranks run, one for each job: the process that waits.
[[nodiscard]] std::vector<RankProcess> processes_of(const v1::GroupStatus& group);

/// The schema's names, in lower case.
[[nodiscard]] std::string name_of(v1::GroupStatus::State state);
[[nodiscard]] std::string name_of(v1::Member::State state);
[[nodiscard]] std::string name_of(v1::StepStatus::State state);
[[nodiscard]] std::string name_of(v1::Failure::Kind kind);
[[nodiscard]] std::string name_of(v1::Event::Kind kind);

/// The policy's, and the free ones so far.
[[nodiscard]] std::uint32_t most_restarts_of(const v1::GroupStatus& group);
/// What the group's user counts: "job" or "host".
[[nodiscard]] const char* member_noun(const v1::GroupStatus& group);

} // namespace rdv
