// The CPUs of a job, and those that the ranks of its steps are bound to.
#pragma once

#include "launcher/options.h"
#include "launcher/placement/shares.h"
#include "launcher/process/rank_environment.h"

namespace rdv::launch {

/// Read once, before the wait.
struct JobCpus {
    /// The process must not have threads yet.
    JobCpus();

    Topology topology;
    CpuSet allowed;
    std::map<std::string, CpuSet> near_devices;
    /// The shares of the ranks that run.
    CpuSet busy;
};

/// Warns if the user asks for a binding that this job alone has too few CPUs for.
void check_own_cpus(const Options& options);

/// Where the ranks of one part run. It keeps their shares from other steps for as long as it lives.
class Placement {
public:
    /// `setting` tells the ranks' GPUs, and whether the machine is oversubscribed. `variables` are those of a rank.
    Placement(JobCpus& job, const Binding& binding, const v1::Assignment& assignment, const JobSetting& setting,
              const Variables& variables);
    Placement(const Placement&) = delete;
    Placement& operator=(const Placement&) = delete;
    ~Placement();

    /// Empty if the rank is not bound.
    [[nodiscard]] CpuSet cpus_of(Rank local_rank) const;
    /// One for each rank, or none if they are not bound.
    [[nodiscard]] std::vector<Locality> localities() const;
    /// Sentences for the user.
    [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

private:
    JobCpus& job_;
    std::vector<RankCpus> ranks_;
    std::vector<std::string> notes_;
};

} // namespace rdv::launch
