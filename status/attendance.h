// What a group's members tell about it: who is absent, where its ranks are, and how long each phase took.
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
    /// Ranges such as "2,5-7". Empty unless the jobs are numbered without holes from 0 or 1.
    std::string indices;
    /// Those present would fit a numbering from 1 as well.
    bool assumes_zero = false;

    /// "4 missing: index 2,5-7".
    [[nodiscard]] std::string text() const;
};

/// `present` is in rank order.
[[nodiscard]] Absence absence_among(const std::vector<const v1::Member*>& present, std::uint32_t jobs);
/// Nobody is absent from a group that no longer gathers.
[[nodiscard]] Absence absence_in(const v1::GroupStatus& group);

[[nodiscard]] std::uint64_t ranks_in(const v1::GroupStatus& group);

/// Like the member's state, but "exiting" once it has said so, and "interrupted" if another has failed the group.
[[nodiscard]] std::string activity_of(const v1::GroupStatus& group, const v1::Member& member);

/// Points into the group.
struct RankProcess {
    /// Nothing before the seal.
    std::optional<std::uint64_t> rank;
    const v1::Member* member = nullptr;
    /// Null if the job has not reported this rank.
    const v1::Client* client = nullptr;
    std::string state;
};

/// One for each rank; before the seal, one for each job: the process that waits.
[[nodiscard]] std::vector<RankProcess> processes_of(const v1::GroupStatus& group);

/// A phase ends when its last job gets through it, and the next begins then.
struct Phase {
    enum class State { not_reached, under_way, done, failed, not_reported };
    std::string_view name;
    State state = State::not_reached;
    std::int64_t duration_ms = 0;
    /// The job that got through last, or one that has not, or the one that failed. Points into the group.
    const v1::Member* slowest = nullptr;

    [[nodiscard]] bool has_begun() const { return state != State::not_reached && state != State::not_reported; }
};

/// Gathering, wire-up, running and exit.
[[nodiscard]] std::vector<Phase> phases_of(const v1::GroupStatus& group, std::int64_t now_ms);

/// "under_way".
[[nodiscard]] std::string_view name_of(Phase::State state);
/// The schema's names, in lower case.
[[nodiscard]] std::string name_of(v1::GroupStatus::State state);
[[nodiscard]] std::string name_of(v1::Member::State state);
[[nodiscard]] std::string name_of(v1::Event::Kind kind);

} // namespace rdv
