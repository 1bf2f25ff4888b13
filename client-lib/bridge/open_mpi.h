// The few internals of Open MPI that the bridge relies on, found by name at run time.
#pragma once

#include <string>
#include <string_view>

namespace rdv::bridge::open_mpi {

/// Null if Open MPI is not loaded, or has no such symbol.
[[nodiscard]] void* find_symbol(const char* name);

template <typename Type> Type* symbol(const char* name) {
    return reinterpret_cast<Type*>(find_symbol(name));
}

/// False in other MPIs, and in mpirun, which loads a preloaded library too.
[[nodiscard]] bool is_loaded();

/// A random PMIx namespace, in the form from which this Open MPI makes a job id.
[[nodiscard]] std::string draw_job_name();
/// Whether the name has that form, unlike those of launchers and their daemons.
[[nodiscard]] bool is_drawn(std::string_view job);
/// The job id that Open MPI makes of the name, in decimal.
[[nodiscard]] std::string job_id(const std::string& job);

/// Open MPI 4 refuses to connect to another launch unless it believes in an ompi-server.
void allow_other_launches();

/// MPI_Finalize would run a barrier on each communicator across jobs, which hangs or dies of SIGPIPE
/// unless every process holds the same ones.
void skip_barriers_at_finalize();

void make_progress();

} // namespace rdv::bridge::open_mpi
