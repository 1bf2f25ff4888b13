#include "cli/options/mpirun_line.h"

#include <algorithm>

#include <fmt/core.h>

#include "cli/options/parsing.h"
#include "launcher/allocation/allocation.h"
#include "launcher/process/rank_environment.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

/// The option as it was typed, without its dashes.
bool is_among(const TypedOption& option, std::string_view names) {
    return batch::is_listed(option.name.substr(option.name.find_first_not_of('-')), names);
}

bool is_rdvs_own(const TypedOption& option) {
    return is_among(option, "group uri ranks label label-host output-from capture start-stopped stage collect export "
                            "torch no-mpi grace share-devices require-devices stall progress tolerate");
}

bool means_the_same(const TypedOption& option) {
    const auto& value = option.value;
    if (is_among(option, "bind-to")) {
        return value == "none" || value == "core";
    }
    if (is_among(option, "map-by")) {
        return value == "slot" || value == "core" || (value.starts_with("ppr:") && value.ends_with(":node"));
    }
    if (is_among(option, "mca omca gmca gomca")) {
        // The launcher reads these, and no rank.
        const auto framework = value.substr(0, value.find('_'));
        return !batch::is_listed(framework,
                                 "errmgr ess filem grpcomm odls oob plm ras regx rml routed rtc schizo state");
    }
    return is_among(option,
                    "n np c N npernode ppn perhost pernode wd wdir x genv env genvlist envlist genvall envall l "
                    "prepend-rank stdin allow-run-as-root oversubscribe nooversubscribe q quiet report-bindings "
                    "enable-recovery with-ft");
}

/// The settings by which an MPI's launcher places ranks, or treats their variables, output and ends.
Variables launcher_settings_among(const Variables& variables, const std::string& folder) {
    auto settings = launch::without(
        launch::matching(variables, {"*_MCA_rmaps*", "*_MCA_hwloc_*", "*_MCA_orte_*", "*_MCA_prte_*", "*_MCA_iof*",
                                     "*_MCA_mca_base_env*", "*_MCA_mpi_ft*", "HYDRA_BINDING", "HYDRA_MAPPING",
                                     "HYDRA_MEMBIND", "HYDRA_ENV", "*HYDRA_HOST_FILE", "I_MPI_PERHOST", "I_MPI_PIN_*",
                                     "I_MPI_JOB_TIMEOUT", "I_MPI_GTOOL", "MPIEXEC_PREFIX_*"}),
        {"*_leave_session_attached", "*_tmpdir_base", "*_precondition_transports", "*_oversubscribe",
         "*_enable_recovery"});
    std::erase_if(settings, [&](const auto& setting) { return setting.second == folder + "/" + setting.first; });
    return settings;
}

/// An MPI's launcher either refuses more ranks than slots, or starts them all the same.
bool exceeds_slots(const MpiexecArguments& line, const batch::HostList& members) {
    const auto hosts = launch::distinct_hosts(members);
    const auto most = line.ranks_per_member;
    const auto is_too_small = [&](const batch::HostSlots& host) { return host.slots < most; };
    return line.ranks() > (most == 0 ? batch::slots_of(hosts) : most * hosts.size()) ||
           (most != 0 && (hosts.size() < members.size() || std::ranges::any_of(hosts, is_too_small)));
}

} // namespace

MpirunLine read_mpirun_line(const Words& words, const Variables& variables,
                            const launch::wire::Allocation& allocation) {
    MpirunLine line;
    const auto& given = line.arguments.mpiexec;
    try {
        parse_mpiexec(words, line.arguments);
    } catch (const UsageError& error) {
        if (std::ranges::any_of(given.typed, is_rdvs_own)) {
            throw;
        }
        line.difference = fmt::format("this ({})", error.what());
        return line;
    }
    line.is_for_rdv = std::ranges::any_of(given.typed, is_rdvs_own) && given.action == MpiexecArguments::Action::run;
    auto settings = launcher_settings_among(launch::without_launcher(variables), allocation.folder());
    for (const auto& app : given.apps) {
        settings.merge(launcher_settings_among(app.variables.set, ""));
    }
    if (const auto option = std::ranges::find_if_not(given.typed, means_the_same); option != given.typed.end()) {
        line.difference = in_quotes(trim(option->name + " " + option->value));
    } else if (!settings.empty()) {
        line.difference = "what " + printable(settings.begin()->first) + " asks";
    } else if (!allocation.hosts().empty() && exceeds_slots(given, launch::hosts_in(allocation))) {
        line.difference =
            fmt::format("more than the group's {}", counted(batch::slots_of(launch::hosts_in(allocation)), "slot"));
    }
    return line;
}

} // namespace rdv::cli
