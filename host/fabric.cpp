#include "host/fabric.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv {

FabricSettings settings_across_hosts(const Environment& variable, unsigned user) {
    constexpr auto open_mpi_key = "OMPI_MCA_orte_precondition_transports";
    const auto seed = variable("RDV_FABRIC_KEY").value_or(fmt::format("user {}", user));
    const auto high = fingerprint("high " + seed);
    const auto low = fingerprint("low " + seed);
    const auto uuid = fmt::format("{}-{}-{}-{}-{}", high.substr(0, 8), high.substr(8, 4), high.substr(12),
                                  low.substr(0, 4), low.substr(4));
    FabricSettings settings{
        {open_mpi_key, high + "-" + low}, {"FI_OPX_UUID", high + low}, {"FI_PSM2_UUID", uuid}, {"FI_PSM3_UUID", uuid}};
    // Open MPI's treematch reorders a graph by its ranks' hosts. Across hosts release 4 ends the program in it, and
    // release 5 makes a wrong graph. Without it the ranks keep their order.
    settings["OMPI_MCA_topo"] = "^treematch";
    // Another launcher overwrites Open MPI's key with a random one, so a value found there is not the user's.
    const bool is_under_launcher = variable("OMPI_COMM_WORLD_RANK") || variable("PMIX_RANK");
    std::erase_if(settings, [&](const auto& setting) {
        return variable(setting.first.c_str()) && !(is_under_launcher && setting.first == open_mpi_key);
    });
    return settings;
}

FabricSettings settings_for_merging(const Environment& variable, unsigned user, std::string_view open_mpi) {
    // In an MPMD launch, another program may lack the library. It would keep mpirun's key, and could no longer reach
    // this one.
    if (variable("OMPI_NUM_APP_CTX").value_or("1") != "1" && !variable("RDV_FABRIC_KEY")) {
        return {};
    }
    auto settings = settings_across_hosts(variable, user);
    // hcoll and UCC identify a process by its rank in its own launch, which is not unique after a merge.
    for (const char* name : {"OMPI_MCA_coll_hcoll_enable", "OMPI_MCA_coll_ucc_enable"}) {
        if (!variable(name)) {
            settings[name] = "0";
        }
    }
    // Before Open MPI 5.0.11, han corrupts the heap in MPI_Finalize if a merged communicator has not been freed.
    if (const auto* name = "OMPI_MCA_coll_han_priority";
        open_mpi.starts_with("5.0.") && naturally_before(open_mpi, "5.0.11") && !variable(name)) {
        settings[name] = "-1";
    }
    return settings;
}

std::optional<std::string> fabric_warning(const Environment& variable) {
    const auto networks = variable("SLINGSHOT_VNIS");
    if (!networks) {
        return std::nullopt;
    }
    return fmt::format(
        "this job has the Slingshot virtual networks {}, and MPI reaches only jobs that share one. Slurm "
        "gives each job its own unless the site allows otherwise; see rdv's docs/reference/fabrics.md",
        in_quotes(*networks));
}

} // namespace rdv
