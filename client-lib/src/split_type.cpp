#include "client-lib/src/split_type.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include <dlfcn.h>

#include "client-lib/src/interposing.h"
#include "support/system.h"

namespace rdv::client {
namespace {

/// An MPI's handle is an int or a pointer. This passes for either, in a register or as a result that starts as 0.
using Handle = std::uintptr_t;

/// MPI_COMM_WORLD, which has the value of its Fortran handle in the MPICH family and in the standard ABI. 0 while there
/// is nothing to correct.
std::atomic<Handle> world{0};

/// Calls an MPI function that only this file needs. They take no part in a profile.
template <typename... Arguments> int call(const void* caller, const std::string& name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(next_definition("PMPI_" + name, caller))(arguments...);
}

/// The lowest rank of `comm` that is of this launch. Nothing if all its ranks are, or if it is an intercommunicator.
std::optional<int> own_launch_in(Handle comm, const void* caller) {
    int is_inter = 0;
    if (call(caller, "Comm_test_inter", comm, &is_inter) != 0 || is_inter != 0) {
        return std::nullopt;
    }
    int size = 0;
    Handle group = 0;
    Handle own_group = 0;
    call(caller, "Comm_size", comm, &size);
    call(caller, "Comm_group", comm, &group);
    call(caller, "Comm_group", world.load(), &own_group);
    std::vector<int> ranks(static_cast<std::size_t>(size));
    std::iota(ranks.begin(), ranks.end(), 0);
    auto in_world = ranks;
    call(caller, "Group_translate_ranks", group, size, ranks.data(), own_group, in_world.data());
    call(caller, "Group_free", &group);
    call(caller, "Group_free", &own_group);
    // MPI_UNDEFINED is negative.
    const auto is_own = [](int rank) { return rank >= 0; };
    return std::ranges::all_of(in_world, is_own)
               ? std::nullopt
               : std::optional(static_cast<int>(std::ranges::find_if(in_world, is_own) - in_world.begin()));
}

int split_type(const char* name, const void* caller, Handle comm, int type, int key, Handle info, void* part) {
    const auto real = reinterpret_cast<int (*)(Handle, int, int, Handle, void*)>(next_definition(name, caller));
    if (real == nullptr) {
        tell_user("cannot find the MPI's own MPI_Comm_split_type; put a static MPI before -lrdvclient when you link");
        std::abort();
    }
    const auto launch = world != 0 ? own_launch_in(comm, caller) : std::nullopt;
    if (!launch) {
        return real(comm, type, key, info, part);
    }
    Handle own_launch = 0;
    if (const int code = call(caller, "Comm_split", comm, *launch, 0, &own_launch); code != 0) {
        return code;
    }
    const int code = real(own_launch, type, key, info, part);
    call(caller, "Comm_free", &own_launch);
    return code;
}

/// A profiler defines a function's usual name, and calls the one that begins with P.
bool is_profiled() {
    const auto library_of = [](const char* name) {
        Dl_info library{};
        ::dladdr(::dlsym(RTLD_DEFAULT, name), &library);
        return library.dli_fbase;
    };
    return library_of("MPI_Comm_split_type") != library_of("PMPI_Comm_split_type");
}

} // namespace

// Each function has a second name, since the address of the exported one may be the MPI's.
extern "C" {
using SplitType = int(Handle, int, int, Handle, void*);

int own_split_type(Handle comm, int type, int key, Handle info, void* part) {
    return split_type("MPI_Comm_split_type", __builtin_return_address(0), comm, type, key, info, part);
}
[[gnu::alias("own_split_type")]] RDV_API SplitType MPI_Comm_split_type;

// The bindings for Fortran call this one.
int own_profiling_split_type(Handle comm, int type, int key, Handle info, void* part) {
    return split_type("PMPI_Comm_split_type", __builtin_return_address(0), comm, type, key, info, part);
}
[[gnu::alias("own_profiling_split_type")]] RDV_API SplitType PMPI_Comm_split_type;
}

void expect_other_launches(const Mpi& mpi) {
    if (mpi.is_open_mpi() || world.exchange(static_cast<Handle>(mpi->comm_world)) != 0) {
        return;
    }
    // The MPI may have been loaded before this library.
    rebind("PMPI_Comm_split_type", reinterpret_cast<void*>(&own_profiling_split_type));
    if (!is_profiled()) {
        rebind("MPI_Comm_split_type", reinterpret_cast<void*>(&own_split_type));
    }
}

} // namespace rdv::client
