// The stacks of one step's ranks, with equal ones merged, and what `rdv stacks` prints of them. Nothing here does I/O.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "inspection.pb.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv::inspect {

class MergedStacks {
public:
    /// Ranks that wait in one MPI call are each somewhere else inside it, so the frames within MPI are compared only if
    /// `inside_mpi` is set.
    MergedStacks(v1::StepStatus step, bool inside_mpi) : step_(std::move(step)), inside_mpi_(inside_mpi) {}

    void add(const launch::wire::Answer& answer);

    /// Every rank that has not exited has given its stack.
    [[nodiscard]] bool is_complete() const;
    /// The rarest stack comes first.
    [[nodiscard]] std::string text() const;
    [[nodiscard]] const v1::StepStatus& step() const { return step_; }

    friend std::string stacks_json(const std::string& group, const std::vector<MergedStacks>& steps);

private:
    struct Stack {
        /// Without what differs between the ranks.
        std::vector<launch::wire::Frame> frames;
        bool is_main = true;
        bool is_stopped = false;
        std::vector<std::uint32_t> ranks;
    };

    void add_thread(std::uint32_t rank, Stack stack);
    [[nodiscard]] std::vector<const Stack*> rarest_first() const;
    [[nodiscard]] std::string headline(const std::vector<const Stack*>& stacks) const;

    v1::StepStatus step_;
    bool inside_mpi_;
    std::map<std::string, Stack> stacks_;
    std::map<std::string, std::vector<std::uint32_t>> troubles_;
};

/// One line.
[[nodiscard]] std::string stacks_json(const std::string& group, const std::vector<MergedStacks>& steps);

/// "rank 5 on node2", or "16 ranks (0-4,6-16) on 4 hosts".
[[nodiscard]] std::string describe_ranks(const v1::StepStatus& step, const std::vector<std::uint32_t>& ranks);

} // namespace rdv::inspect
