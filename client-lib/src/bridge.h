// All that the library knows of the bridge, which lets separately launched Open MPI jobs connect. The bridge, in
// ../bridge, builds on the library and installs itself here while Open MPI initializes.
#pragma once

#include "client-lib/src/agent_client.h"
#include "client-lib/src/collectives.h"

namespace rdv::client {

/// The other side of a connect or accept, which is known to be ready.
struct Partners {
    /// The call fails if one of these ends.
    std::vector<LeaseId> leases;
    Waiting waiting;
};

/// The jobs that merge in one step, as one of them sees them.
struct MergingJobs {
    /// This job's place among them.
    std::size_t position = 0;
    /// The number of ranks in those before it.
    int first_rank = 0;
    /// Takes a value from the root of each job, and returns them all in the order of the jobs.
    std::function<std::vector<std::string>(std::string_view own)> among_roots;
};

class Bridge {
public:
    /// Null under `rdv run`, without RDV_URI, in other MPIs and before MPI_Init.
    static Bridge* active();
    /// Whether install() has been called.
    static bool saw_initialization();
    /// Called when Open MPI has called PMIx_Init. `bridge` is never destroyed, and is null if this process needs none.
    static void install(Bridge* bridge);

    Bridge() = default;
    Bridge(const Bridge&) = delete;
    Bridge& operator=(const Bridge&) = delete;
    virtual ~Bridge() = default;

    /// For rdv.v1.Job.mpi_job, if this process is its job's root.
    [[nodiscard]] virtual std::string mpi_job() const = 0;
    /// RDV_MISMATCH if Open MPI could not tell this job from another living one.
    virtual void claim_job_id(const Waiting& waiting) const = 0;
    /// Comm::meet, which the bridge then serves without looking for a partner.
    [[nodiscard]] virtual Comm accept_or_connect(const Comm& local, const std::string& port, bool accept,
                                                 const Partners& partners) = 0;

    /// The answer is the same in all jobs that have the same MPI.
    [[nodiscard]] virtual bool can_merge_at_once(const Mpi& mpi) const = 0;
    /// Collective over `local`: every rank learns all the others. Ranks sleep in it, and fail together.
    /// Returns the rest of the merge, which runs inside MPI. The arguments must last until then.
    [[nodiscard]] virtual std::function<Comm()> prepare_merge(const Mpi& mpi, const Comm& local,
                                                              const MergingJobs& jobs) = 0;
};

/// Comm::meet, through the bridge if there is one.
[[nodiscard]] Comm accept_or_connect_partners(const Comm& local, const std::string& port, bool accept,
                                              const Partners& partners);

} // namespace rdv::client
