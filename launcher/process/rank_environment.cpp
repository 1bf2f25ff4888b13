#include "launcher/process/rank_environment.h"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string_view>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>
#include <unistd.h>

#include "host/fabric.h"
#include "proto/uri.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

template <typename Patterns> bool matches_any(const std::string& name, const Patterns& patterns) {
    return std::ranges::any_of(
        patterns, [&](const std::string& pattern) { return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0; });
}

void set_all(Variables& variables, std::initializer_list<const char*> names, std::uint32_t value) {
    for (const char* name : names) {
        variables[name] = std::to_string(value);
    }
}

void add_device(Variables& variables, std::uint32_t device) {
    // The rank may see fewer GPUs than its job.
    for (const auto& [name, list] : matching(variables, {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"})) {
        device %= static_cast<std::uint32_t>(list.empty() ? UINT32_MAX : split(list, ',').size());
    }
    // Under older drivers a process sees only the first of its MIG instances.
    if (const auto visible = variables.find("CUDA_VISIBLE_DEVICES"); visible != variables.end()) {
        if (const auto all = split(visible->second, ',');
            device < all.size() && trim(all[device]).starts_with("MIG-")) {
            visible->second = std::string(trim(all[device]));
            device = 0;
        }
    }
    variables["RDV_DEVICE"] = std::to_string(device);
}

/// GPUs go by slot, so that steps that run side by side get different ones.
void narrow_devices(Variables& variables, std::size_t slot, std::size_t count) {
    for (const auto& [name, list] : matching(variables, {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"})) {
        const auto all = split(list, ',');
        if (all.size() < (slot + 1) * count) {
            throw std::runtime_error(fmt::format("its job has {}, and the ranks that now run there ask for {} each",
                                                 counted(all.size(), "GPU"), count));
        }
        variables[name] = fmt::format("{}", fmt::join(std::span(all).subspan(slot * count, count), ","));
    }
    variables.erase("GPU_DEVICE_ORDINAL");
}

/// Wrapper scripts read the names that mpirun and mpiexec set, so those are given too.
void add_place(Variables& variables, const JobSetting& setting, Rank local_rank) {
    const auto& layout = setting.layout;
    set_all(variables, {"RDV_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"}, layout.first_rank(setting.part) + local_rank);
    set_all(variables, {"RDV_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}, layout.size());
    set_all(variables, {"RDV_LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"}, local_rank);
    set_all(variables, {"RDV_LOCAL_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"}, layout.ranks(setting.part));
    variables["OMPI_UNIVERSE_SIZE"] = std::to_string(setting.universe);
    add_group(variables, setting);
    if (setting.depth) {
        variables["RDV_STEP_DEPTH"] = std::to_string(*setting.depth + 1);
    }
    if (setting.options.devices_per_rank() != 0) {
        narrow_devices(variables, setting.slots.at(local_rank), setting.options.devices_per_rank());
    }
    if (!setting.devices.empty()) {
        add_device(variables, setting.devices.at(local_rank));
    }
    for (const auto& [name, fact] : setting.options.facts()) {
        variables[name] = fact == wire::StepOptions::RANK         ? variables["RDV_RANK"]
                          : fact == wire::StepOptions::LOCAL_RANK ? std::to_string(local_rank)
                          : fact == wire::StepOptions::PART       ? std::to_string(setting.part)
                          : fact == wire::StepOptions::HOSTS      ? fmt::format("{}", fmt::join(setting.hosts, ","))
                                                                  : std::to_string(setting.sequence - 1);
    }
}

void add_mpi_settings(Variables& variables, const JobSetting& setting) {
    // Without it Open MPI 4 ignores the PMIx server, runs every rank as a world of one, and exits 0.
    variables["OMPI_MCA_schizo"] = "ompi";
    // Without it MPICH 5 sees the PMIx variables and aborts.
    variables["MPIR_CVAR_PMI_VERSION"] = "1";
    // Open MPI up to 4.1.0 would prefer its client for Slurm or Flux inside one of their jobs.
    variables["OMPI_MCA_pmix"] = "^flux,s1,s2";
    const auto inherited = [&](const char* name) {
        const auto found = setting.inherited.find(name);
        return found == setting.inherited.end() ? std::nullopt : std::optional(found->second);
    };
    for (const auto& [name, value] : settings_across_hosts(inherited, ::getuid())) {
        variables[name] = value;
    }
    // Open MPI names its segments after host and rank, and a rank that is killed leaves them behind.
    for (const char* part : {"btl_vader", "btl_sm", "osc_sm", "osc_rdma"}) {
        variables.emplace(fmt::format("OMPI_MCA_{}_backing_directory", part), setting.shared_memory);
    }
    if (setting.options.tolerance() == v1::TOLERATE_RANKS) {
        variables["OMPI_MCA_mpi_ft_enable"] = "1";
        // These are the components that can do without a dead peer. `han` crashes then, if the ranks span hosts.
        variables.insert({{"OMPI_MCA_pml", "ob1"},
                          {"OMPI_MCA_coll", "^han,hcoll,portals4"},
                          {"OMPI_MCA_btl_base_warn_peer_error", "0"}});
    }
    if (setting.oversubscribed) {
        variables["OMPI_MCA_mpi_oversubscribe"] = "1";
    }
}

/// All that torchrun sets. PyTorch Lightning takes its place from Slurm instead unless it finds the run's id.
void add_torch(Variables& variables, const JobSetting& setting, const TorchMaster& master) {
    variables["RANK"] = variables["ROLE_RANK"] = variables["RDV_RANK"];
    variables["WORLD_SIZE"] = variables["ROLE_WORLD_SIZE"] = variables["RDV_SIZE"];
    variables["ROLE_NAME"] = "default";
    variables["LOCAL_RANK"] = variables["RDV_LOCAL_RANK"];
    variables["LOCAL_WORLD_SIZE"] = variables["RDV_LOCAL_SIZE"];
    variables["GROUP_RANK"] = std::to_string(setting.part);
    variables["GROUP_WORLD_SIZE"] = std::to_string(setting.layout.parts());
    variables["MASTER_ADDR"] = master.address;
    variables["MASTER_PORT"] = master.port;
    variables["TORCHELASTIC_RUN_ID"] = setting.group;
    variables["TORCHELASTIC_RESTART_COUNT"] = std::to_string(setting.restarts);
    variables["TORCHELASTIC_MAX_RESTARTS"] = std::to_string(setting.max_restarts);
    // Rank 0 runs the store, since there is no agent to do it.
    variables["TORCHELASTIC_USE_AGENT_STORE"] = "False";
    // Empty, as under a torchrun without a log folder: errors go to stderr.
    variables.emplace("TORCHELASTIC_ERROR_FILE", "");
    variables.emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
    if (setting.layout.ranks(setting.part) > 1) {
        variables.emplace("OMP_NUM_THREADS", "1");
    }
}

} // namespace

Variables matching(const Variables& variables, const std::vector<std::string>& patterns) {
    Variables chosen = variables;
    std::erase_if(chosen, [&](const auto& variable) { return !matches_any(variable.first, patterns); });
    return chosen;
}

Variables without(Variables variables, const std::vector<std::string>& patterns) {
    std::erase_if(variables, [&](const auto& variable) { return matches_any(variable.first, patterns); });
    return variables;
}

std::vector<std::string> device_variables() {
    return {"*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"};
}

void add_variables(google::protobuf::RepeatedPtrField<wire::Variable>& list, const Variables& given) {
    for (const auto& [name, value] : given) {
        auto& variable = *list.Add();
        variable.set_name(name);
        variable.set_value(value);
    }
}

void set_from(Variables& variables, const google::protobuf::RepeatedPtrField<wire::Variable>& given) {
    for (const auto& variable : given) {
        variables[variable.name()] = variable.value();
    }
}

void add_group(Variables& variables, const JobSetting& setting) {
    variables["RDV_GROUP"] = setting.group;
    variables["RDV_URI"] = setting.uri;
    variables["RDV_RESTART_COUNT"] = std::to_string(setting.restarts);
    if (setting.deadline_ms != 0) {
        variables["RDV_DEADLINE"] = std::to_string(setting.deadline_ms / 1000);
    }
}

Variables exported(const Variables& variables, const std::vector<std::string>& patterns) {
    return without(matching(variables, patterns), {"*_VISIBLE_DEVICES"});
}

bool belongs_to_a_launcher(const std::string& name) {
    static const std::vector<std::string> patterns{"PMI_*",
                                                   "PMIX_NAMESPACE",
                                                   "PMIX_RANK",
                                                   "PMIX_ID",
                                                   "PMIX_SERVER_*",
                                                   "PMIX_SYSTEM_TMPDIR",
                                                   "PMIX_SECURITY_MODE",
                                                   "PMIX_PTL_MODULE",
                                                   "PMIX_BFROP_*",
                                                   "PMIX_GDS_*",
                                                   "PMIX_DSTORE_*",
                                                   "PMIX_HOSTNAME",
                                                   "PMIX_VERSION",
                                                   "PMIX_PREFIX",
                                                   "PMIX_PARAM_FILE_PASSED",
                                                   "PMIX_LAUNCHER_*",
                                                   "PMIX_KEEPALIVE_PIPE",
                                                   "PRTE_LAUNCHED",
                                                   "HYDI_*",
                                                   "FLUX_PMI_*",
                                                   "I_MPI_PMI*",
                                                   "I_MPI_INFO_*",
                                                   "RDV_DEVICE",
                                                   "RDV_RANK",
                                                   "RDV_SIZE",
                                                   "RDV_LOCAL_*",
                                                   "MPI_LOCALRANKID",
                                                   "MPI_LOCALNRANKS",
                                                   "RDV_DEADLINE",
                                                   "OMPI_COMM_WORLD_*",
                                                   "OMPI_UNIVERSE_SIZE",
                                                   "OMPI_APP_CTX_NUM_PROCS",
                                                   "OMPI_NUM_APP_CTX",
                                                   "OMPI_FIRST_RANKS",
                                                   "OMPI_COMMAND",
                                                   "OMPI_ARGV",
                                                   "OMPI_FILE_LOCATION",
                                                   "OMPI_PARENT_PORT",
                                                   "OMPI_MCA_ess*",
                                                   "OMPI_MCA_pmix*",
                                                   "OMPI_MCA_orte_*_uri",
                                                   "OMPI_MCA_orte_ess_*",
                                                   "OMPI_MCA_orte_launch",
                                                   "OMPI_MCA_orte_*_session_dir",
                                                   "OMPI_MCA_orte_app_num",
                                                   "OMPI_MCA_orte_num_*",
                                                   "OMPI_MCA_orte_bound_at_launch",
                                                   "OMPI_MCA_initial_wdir",
                                                   "OMPI_MCA_num_procs"};
    return name != "PMI_DEBUG" && matches_any(name, patterns);
}

Variables without_launcher(Variables variables) {
    std::erase_if(variables, [](const auto& variable) { return belongs_to_a_launcher(variable.first); });
    return variables;
}

std::string portable_uri(const std::string& uri) {
    const auto source = parse_uri_source(uri);
    return source.literal ? uri : std::filesystem::absolute(source.path).string();
}

void add_open_mpi_plugins(Variables& variables, const std::filesystem::path& folder) {
    // The long name overrides the usual one. Open MPI 5 would also pass the usual one to its PMIx, which complains
    // about it.
    auto& path = variables["OMPI_MCA_opal_mca_base_component_path"];
    if (const auto usual = variables.find("OMPI_MCA_mca_base_component_path");
        path.empty() && usual != variables.end()) {
        path = usual->second;
    }
    // Open MPI stops searching at the first folder that is missing. The user's folder mostly is, and rdv's is inside a
    // container, so these two come last.
    path = path.empty() ? "SYSTEM_DEFAULT:" + folder.string() + ":USER_DEFAULT" : path + ":" + folder.string();
}

void preload(Variables& variables, const std::filesystem::path& library) {
    const auto prepend = [&](const std::string& name, const std::string& entry) {
        auto& list = variables[name];
        list = list.empty() ? entry : entry + ":" + list;
    };
    // A space would split the path in LD_PRELOAD, but does not in LD_LIBRARY_PATH.
    const bool has_space = library.string().find(' ') != std::string::npos;
    if (has_space) {
        prepend("LD_LIBRARY_PATH", library.parent_path());
    }
    prepend("LD_PRELOAD", has_space ? library.filename() : library);
}

Variables rank_environment(const JobSetting& setting, Rank local_rank, const Variables& pmix) {
    auto variables = without_launcher(setting.inherited);
    for (const auto& [name, value] : pmix) {
        variables[name] = value;
    }
    add_place(variables, setting, local_rank);
    add_mpi_settings(variables, setting);
    if (setting.torch) {
        add_torch(variables, setting, *setting.torch);
    }
    return variables;
}

} // namespace rdv::launch
