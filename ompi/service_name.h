// The names of MPI_Publish_name, MPI_Lookup_name and MPI_Unpublish_name, as the server keeps them.
// A service is the rdv name of the same spelling, unless its publisher keeps it to its own job.
#pragma once

#include <string>
#include <vector>

namespace rdv::ompi {

class ServiceName {
public:
    /// `job_only` is Open MPI's range "nspace". Throws std::invalid_argument for a name that no rank may use.
    ServiceName(const std::string& name, const std::string& job, bool job_only);

    [[nodiscard]] const std::string& to_publish() const { return candidates_.front(); }
    /// A name that is private to a job is never persistent, since nobody could look it up after the job.
    [[nodiscard]] bool may_persist() const { return !job_only_; }
    /// For a lookup or an unpublish: try these in turn, as long as the answer is NOT_FOUND.
    [[nodiscard]] const std::vector<std::string>& candidates() const { return candidates_; }

private:
    bool job_only_;
    std::vector<std::string> candidates_;
};

} // namespace rdv::ompi
