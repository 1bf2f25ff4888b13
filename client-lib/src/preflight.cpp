#include "client-lib/src/preflight.h"

#include <algorithm>
#include <array>

#include "client-lib/src/bridge.h"

namespace rdv::client {
namespace {

bool under_rdv_run() {
    return environment("RDV_GROUP").has_value();
}

/// Makes errors on `comm` return for as long as it lives.
class ReturnErrors {
public:
    ReturnErrors(const Mpi& mpi, int comm) : mpi_(mpi), comm_(comm) {
        mpi.check(mpi->comm_get_errhandler(comm, &previous_), "MPI_Comm_get_errhandler");
        mpi.check(mpi->comm_set_errhandler(comm, mpi->errors_return), "MPI_Comm_set_errhandler");
    }
    ReturnErrors(const ReturnErrors&) = delete;
    ReturnErrors& operator=(const ReturnErrors&) = delete;
    ~ReturnErrors() {
        mpi_->comm_set_errhandler(comm_, previous_);
        mpi_->errhandler_free(previous_);
    }

private:
    const Mpi& mpi_;
    int comm_;
    int previous_ = 0;
};

void check_bridge() {
    if (Bridge::active() != nullptr || under_rdv_run()) {
        return;
    }
    if (Bridge::saw_initialization()) {
        throw Error(RDV_UNSUPPORTED, "RDV_URI was not set when MPI was initialized, which Open MPI needs: set it "
                                     "before MPI_Init");
    }
    throw Error(RDV_UNSUPPORTED,
                "Open MPI was initialized without librdvclient ahead of its PMIx, so it cannot connect: link the "
                "program itself with -lrdvclient, start it with `rdv exec -- mpirun ...`, or use `rdv run`");
}

/// A singleton of MPICH 5.0 opens a port, and only fails once its peer has come.
void check_has_launcher(const Mpi& mpi) {
    const auto is_set = [](const char* name) { return environment(name).has_value(); };
    if (mpi.name().starts_with("MPICH Version: 5.0") &&
        std::ranges::none_of(std::array{"PMI_FD", "PMI_PORT", "PMI_RANK", "PMIX_RANK"}, is_set)) {
        throw Error(RDV_UNSUPPORTED, "this MPI (" + mpi.name() +
                                         ") cannot connect to other jobs without a launcher: start each job with "
                                         "`mpiexec -n 1`, or with `rdv run`");
    }
}

std::string remedy_for(std::string_view failure) {
    if (failure.find("port_name tag") != std::string_view::npos) {
        return "set MPIR_CVAR_CH4_NETMOD=ofi (or UCX_TLS=tcp) in every job, or start the jobs with `rdv run`";
    }
    return "start the jobs with `rdv run`, which needs no connect/accept";
}

void try_port(const Mpi& mpi) {
    const ReturnErrors world(mpi, mpi->comm_world);
    const ReturnErrors self(mpi, mpi->comm_self);
    try {
        const Port trial(mpi);
    } catch (const Error& error) {
        throw Error(RDV_UNSUPPORTED, "this MPI (" + mpi.name() + ") cannot connect to other jobs: " +
                                         remedy_for(error.what()) + ". " + error.what());
    }
}

} // namespace

void preflight(const Mpi& mpi) {
    [[maybe_unused]] const auto uri = resolve_uri();
    if (mpi.is_open_mpi()) {
        check_bridge();
    }
    try_port(mpi);
    check_has_launcher(mpi);
}

std::string mpi_and_launcher(const Mpi& mpi) {
    return mpi.name() + (under_rdv_run() ? " inside rdv run" : "");
}

} // namespace rdv::client
