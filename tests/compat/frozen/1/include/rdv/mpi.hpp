// <rdv/mpi.h> for C++17.
#pragma once

#include <utility>

#include <rdv/mpi.h>
#include <rdv/rdv.hpp>

namespace rdv {

/// Owns a communicator, and may outlive MPI_Finalize.
class Comm {
public:
    explicit Comm(MPI_Comm comm = MPI_COMM_NULL) noexcept : comm_(comm) {}
    Comm(Comm&& other) noexcept : comm_(other.release()) {}
    Comm& operator=(Comm&& other) noexcept {
        const Comm previous(std::exchange(comm_, other.release()));
        return *this;
    }
    ~Comm() {
        int finalized = 0;
        if (comm_ != MPI_COMM_NULL && MPI_Finalized(&finalized) == MPI_SUCCESS && finalized == 0) {
            MPI_Comm_free(&comm_);
        }
    }

    operator MPI_Comm() const noexcept { return comm_; }
    [[nodiscard]] MPI_Comm release() noexcept { return std::exchange(comm_, MPI_COMM_NULL); }
    void disconnect() { MPI_Comm_disconnect(&comm_); }

private:
    MPI_Comm comm_;
};

[[nodiscard]] inline Comm join(const std::string& group, int jobs, MPI_Comm local = MPI_COMM_WORLD,
                               const Options& options = {}) {
    MPI_Comm merged = MPI_COMM_NULL;
    detail::check(rdv_comm_join(group.c_str(), jobs, local, &options, &merged));
    return Comm(merged);
}

[[nodiscard]] inline Comm accept(const std::string& name, MPI_Comm local = MPI_COMM_WORLD,
                                 const Options& options = {}) {
    MPI_Comm inter = MPI_COMM_NULL;
    detail::check(rdv_comm_accept(name.c_str(), local, &options, &inter));
    return Comm(inter);
}

[[nodiscard]] inline Comm connect(const std::string& name, MPI_Comm local = MPI_COMM_WORLD,
                                  const Options& options = {}) {
    MPI_Comm inter = MPI_COMM_NULL;
    detail::check(rdv_comm_connect(name.c_str(), local, &options, &inter));
    return Comm(inter);
}

[[nodiscard]] inline int late_jobs(const std::string& group, MPI_Comm merged) {
    int jobs = 0;
    detail::check(rdv_comm_late_jobs(group.c_str(), merged, &jobs));
    return jobs;
}

[[nodiscard]] inline Comm grow(const std::string& group, MPI_Comm merged, const Options& options = {}) {
    MPI_Comm grown = MPI_COMM_NULL;
    detail::check(rdv_comm_grow(group.c_str(), merged, &options, &grown));
    return Comm(grown);
}

[[nodiscard]] inline int device(MPI_Comm comm, const Options& options = {}) {
    int index = 0;
    detail::check(rdv_comm_device(comm, &options, &index));
    return index;
}

inline void check(const std::string& group) {
    detail::check(rdv_comm_check(group.c_str()));
}

inline void leave(const std::string& group) {
    detail::check(rdv_comm_leave(group.c_str()));
}

} // namespace rdv
