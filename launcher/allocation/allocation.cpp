#include "launcher/allocation/allocation.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "host/installation.h"
#include "launcher/process/rank_environment.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

constexpr const char* allocation_variable = "RDV_ALLOCATION";
/// The kernel starts no program with a variable of 128 kB.
constexpr std::size_t longest_value = 120'000;

const batch::Dialect& dialect_in(const Variables& variables) {
    return batch::dialect_of(scheduler_name(lookup_in(variables)));
}

std::string job_in(Variables variables) {
    variables.erase("RDV_INDEX");
    return identify_job(lookup_in(variables)).scheduler_job;
}

std::optional<wire::Allocation> record_in(const Variables& variables) {
    wire::Allocation allocation;
    const auto text = lookup_in(variables)(allocation_variable);
    return text && allocation.ParseFromString(from_base64(*text).value_or("")) ? std::optional(allocation)
                                                                               : std::nullopt;
}

/// `job` has the variables with which this member's job began.
void record(wire::Allocation allocation, Variables& variables, const Variables& job) {
    allocation.set_job(job_in(variables));
    allocation.clear_devices();
    add_variables(*allocation.mutable_devices(), matching(job, device_variables()));
    if (to_base64(allocation.SerializeAsString()).size() > longest_value) {
        allocation.clear_hosts();
    }
    variables[allocation_variable] = to_base64(allocation.SerializeAsString());
}

batch::GroupView view_of(const batch::HostList& all, const Variables& variables) {
    const auto hosts = distinct_hosts(all.empty() ? batch::HostList(1) : all);
    auto view = dialect_in(variables).describe(hosts, lookup_in(variables));
    std::string open_mpi;
    std::string hydra;
    for (const auto& [name, slots] : hosts) {
        open_mpi += fmt::format("{} slots={}\n", name, slots);
        hydra += fmt::format("{}:{}\n", name, slots);
    }
    view.files.insert({{"OMPI_MCA_orte_default_hostfile", open_mpi},
                       {"PRTE_MCA_prte_default_hostfile", open_mpi},
                       {"HYDRA_HOST_FILE", hydra},
                       {"I_MPI_HYDRA_HOST_FILE", hydra}});
    return view;
}

/// They keep each MPI's launcher from asking the scheduler, which knows only the one job.
Variables launcher_settings() {
    // Open MPI takes a blank for the start of the shell's arguments, so such a path is left to the search on PATH.
    const auto path = stand_in_folder() / "mpi/rdv-rsh";
    const std::string shell = batch::contains(path.native(), " ") ? path.filename() : path;
    const auto* no_scheduler = "^slurm,gridengine,tm,pbs,lsf";
    return {{"OMPI_MCA_plm", "rsh"},
            {"OMPI_MCA_plm_rsh_agent", shell},
            {"OMPI_MCA_plm_rsh_disable_qrsh", "1"},
            {"OMPI_MCA_ras", no_scheduler},
            {"OMPI_MCA_pmix", "^flux"},
            {"PRTE_MCA_plm", "ssh"},
            {"PRTE_MCA_plm_ssh_agent", shell},
            {"PRTE_MCA_plm_ssh_disable_qrsh", "1"},
            {"PRTE_MCA_ras", no_scheduler},
            // A daemon that stays in its step gets the step's signals, and so do its ranks.
            {"OMPI_MCA_orte_leave_session_attached", "1"},
            {"PRTE_MCA_prte_leave_session_attached", "1"},
            // A daemon that starts ranks from threads can record a short rank's start after its end. mpirun then waits
            // for that rank for ever.
            {"PRTE_MCA_odls_base_max_threads", "0"},
            {"HYDRA_RMK", "user"},
            {"HYDRA_LAUNCHER", "ssh"},
            {"HYDRA_LAUNCHER_EXEC", shell},
            {"I_MPI_HYDRA_BOOTSTRAP", "ssh"},
            {"I_MPI_HYDRA_BOOTSTRAP_EXEC", shell},
            // Slurm sets these for its own srun.
            {"HYDRA_BOOTSTRAP", ""},
            {"HYDRA_LAUNCHER_EXTRA_ARGS", ""},
            {"I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", ""}};
}

/// No variable can redirect a scheduler's own commands, and a login shell or `module load` changes PATH. In bash a
/// function holds nevertheless.
Variables stand_in_functions(const batch::Dialect& dialect) {
    Variables functions;
    for (const auto& program : entries_of(stand_in_folder() / dialect.commands())) {
        functions[fmt::format("BASH_FUNC_{}%%", program.filename().string())] =
            fmt::format("() {{ {} \"$@\"; }}", shell_words({program}));
    }
    return functions;
}

/// The caller's choice among its own job's GPUs, as the same choice among this job's.
std::string same_choice(const std::string& chosen, const std::string& of_caller, const std::string& of_job) {
    const auto theirs = split(of_caller, ',');
    const auto ours = split(of_job, ',');
    std::vector<std::string_view> picked;
    for (const auto device : split(chosen, ',')) {
        const auto place = static_cast<std::size_t>(std::ranges::find(theirs, device) - theirs.begin());
        picked.push_back(place < std::min(theirs.size(), ours.size()) && !device.empty() ? ours[place] : device);
    }
    return fmt::format("{}", fmt::join(picked, ","));
}

} // namespace

fs::path stand_in_folder() {
    return (own_program().parent_path() / RDV_STAND_INS_FROM_PROGRAMS).lexically_normal();
}

Variables enter_allocation(Variables job, const AllocationSetting& setting) {
    leave_allocation(job);
    const auto& dialect = dialect_in(job);
    const auto are_named =
        !setting.hosts.empty() && std::ranges::count(setting.hosts, "", &batch::HostSlots::name) == 0;
    auto view = view_of(setting.hosts, job);
    auto changes = setting.more;
    changes.merge(setting.hides_array ? dialect.without_array() : Variables{});
    for (const auto& [name, value] : view.counts) {
        changes.emplace(name, setting.hosts.empty() ? "" : value);
    }
    for (const auto& [name, value] : view.lists) {
        changes.emplace(name, are_named && value.size() <= longest_value ? value : "");
    }
    for (const auto& [name, content] : view.files) {
        changes.emplace(name, setting.folder / name);
    }
    const auto names = batch::own_scheduler(lookup_in(job)).job_variables();
    for (const auto* name : {names.job, names.task, names.index, names.array}) {
        if (name != nullptr && job.contains(name)) {
            changes.emplace(name, job.at(name));
        }
    }
    changes.merge(launcher_settings());
    changes.merge(stand_in_functions(dialect));

    wire::Allocation allocation;
    auto variables = without(job, dialect.misleading_variables());
    for (const auto& [name, value] : changes) {
        allocation.add_changed(name);
        if (const auto before = variables.extract(name)) {
            add_variables(*allocation.mutable_before(), {{name, before.mapped()}});
        }
        if (!value.empty()) {
            variables[name] = value;
        }
    }
    for (const auto& [name, slots] : are_named ? setting.hosts : batch::HostList{}) {
        allocation.add_hosts(name);
        allocation.add_slots(slots);
    }
    allocation.set_folder(setting.folder);
    allocation.set_is_job_script(setting.is_job_script);
    variables["PATH"] = fmt::format("{}{}:{}", setting.keeps_mpirun ? "" : (stand_in_folder() / "mpi:").string(),
                                    (stand_in_folder() / dialect.commands()).string(),
                                    lookup_in(job)("PATH").value_or("/usr/bin:/bin"));
    record(std::move(allocation), variables, job);
    return variables;
}

std::optional<wire::Allocation> allocation_in(const Variables& variables) {
    const auto allocation = record_in(variables);
    return allocation && allocation->job() == job_in(variables) ? allocation : std::nullopt;
}

void leave_allocation(Variables& variables) {
    const auto allocation = record_in(variables);
    if (!allocation) {
        return;
    }
    // The scheduler has set its variables anew for a job that has inherited the others.
    const auto own = allocation_in(variables) ? Variables{} : matching(variables, scheduler_variable_patterns());
    for (const auto& name : allocation->changed()) {
        variables.erase(name);
    }
    set_from(variables, allocation->before());
    for (const auto& [name, value] : own) {
        variables[name] = value;
    }
    auto folders = split(variables["PATH"], ':');
    std::erase_if(folders, [](std::string_view folder) { return fs::path(folder).parent_path() == stand_in_folder(); });
    variables["PATH"] = fmt::format("{}", fmt::join(folders, ":"));
    variables = without(std::move(variables),
                        {allocation_variable, "RDV_GROUP", "RDV_DEADLINE", "RDV_RESTART_COUNT", "RDV_STEP_DEPTH",
                         "RDV_SUBMISSION", "RDV_ARRAY_OFFSET", "RDV_INDEX", "RDV_AUTOSTART", "RDV_OUTPUT_FILE"});
}

void carry_allocation(Variables& variables, const Variables& callers, const fs::path& scratch) {
    auto allocation = allocation_in(callers);
    if (!allocation) {
        return;
    }
    const auto job = variables;
    variables = without(std::move(variables), dialect_in(callers).misleading_variables());
    const fs::path theirs = allocation->folder();
    if (!allocation->hosts().empty()) {
        allocation->set_folder(scratch / ("hosts-" + fingerprint(batch::node_file(hosts_in(*allocation)))));
    }
    for (const auto& name : allocation->changed()) {
        variables.erase(name);
        if (const auto found = callers.find(name); found != callers.end()) {
            variables[name] = found->second == theirs / name ? (allocation->folder() + "/" + name) : found->second;
        }
    }
    Variables callers_devices;
    set_from(callers_devices, allocation->devices());
    for (const auto& [name, chosen] : matching(callers, device_variables())) {
        if (!callers_devices.contains(name) || callers_devices[name] != chosen) {
            variables[name] = same_choice(chosen, callers_devices[name], lookup_in(job)(name.c_str()).value_or(""));
        }
    }
    record(std::move(*allocation), variables, job);
}

std::map<fs::path, std::string> host_files(const batch::HostList& hosts, const Variables& variables,
                                           const fs::path& folder) {
    std::map<fs::path, std::string> files;
    for (auto& [name, content] : view_of(hosts, variables).files) {
        files[folder / name] = std::move(content);
    }
    return files;
}

batch::HostList distinct_hosts(const batch::HostList& members) {
    batch::HostList distinct;
    std::map<std::string, std::size_t> places;
    for (const auto& host : members) {
        if (const auto [place, is_new] = places.emplace(host.name, distinct.size()); is_new || host.name.empty()) {
            distinct.push_back(host);
        } else {
            distinct[place->second].slots += host.slots;
        }
    }
    return distinct;
}

batch::HostList hosts_in(const v1::Hosts& reply) {
    batch::HostList hosts;
    for (const auto& host : reply.hosts()) {
        hosts.push_back({host.name(), host.slots()});
    }
    return hosts;
}

batch::HostList hosts_in(const wire::Allocation& allocation) {
    batch::HostList hosts;
    for (int place = 0; place < std::min(allocation.hosts_size(), allocation.slots_size()); ++place) {
        hosts.push_back({allocation.hosts(place), allocation.slots(place)});
    }
    return hosts;
}

} // namespace rdv::launch
