// The few internals of Open MPI that the bridge relies on, found by name at run time.
#pragma once

#include "ompi/job_ids.h"

namespace rdv::bridge::open_mpi {

/// Null if Open MPI is not loaded, or has no such symbol.
[[nodiscard]] void* find_symbol(const char* name);

template <typename Type> Type* symbol(const char* name) {
    return reinterpret_cast<Type*>(find_symbol(name));
}

/// False in other MPIs, and in mpirun, which loads a preloaded library too.
[[nodiscard]] bool is_loaded();

[[nodiscard]] ompi::Version version();

/// Open MPI 4 refuses to connect to another launch unless it has an ompi-server's URI, so this gives it a dummy one.
void allow_other_launches();

/// Changes the namespace under which libpmix will present itself to a server. False if it cannot.
[[nodiscard]] bool rename_pmix_client(const std::string& from, const std::string& to);

/// MPI_Finalize would run a barrier on each communicator across jobs, which hangs or dies of SIGPIPE
/// unless every process holds the same ones.
void skip_barriers_at_finalize();

void make_progress();

} // namespace rdv::bridge::open_mpi
