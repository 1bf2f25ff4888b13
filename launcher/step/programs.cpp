#include "launcher/step/programs.h"

#include "host/network_settings.h"
#include "launcher/allocation/allocation.h"
#include "launcher/process/program.h"
#include "launcher/spawn/children.h"
#include "support/system.h"

namespace rdv::launch {
namespace {

void make_host_files(const Variables& variables) {
    if (const auto allocation = allocation_in(variables); allocation && !allocation->hosts().empty()) {
        std::filesystem::create_directory(allocation->folder());
        for (const auto& [path, content] : host_files(hosts_in(*allocation), variables, allocation->folder())) {
            if (!exists(path)) {
                replace_file(path, content);
            }
        }
    }
}

/// Open MPI 5 aborts when a TCP peer dies, even one that has disconnected, unless its fault tolerance is on. That
/// would also make it leave a faster network unused.
void outlive_tcp_peers(Variables& variables) {
    const auto pml = variables.find("OMPI_MCA_pml");
    if (pml != variables.end() ? pml->second == "ob1"
                               : entries_of("/sys/class/infiniband").empty() && entries_of("/sys/class/cxi").empty()) {
        variables.emplace("OMPI_MCA_mpi_ft_enable", "1");
    }
}

} // namespace

Programs prepare_programs(const StepSpec& spec, const Programs::Setting& setting) {
    Programs programs{.apps = spec.apps};
    for (Rank end = 0; auto& app : programs.apps) {
        auto& path = programs.paths.emplace_back();
        if (std::exchange(end, app.end) >= setting.end || app.end <= setting.first_rank) {
            continue;
        }
        make_host_files(app.variables);
        if (spec.is_command()) {
            // A remote shell also serves to make the caller's folder on a host that lacks it.
            if (std::error_code ignored; !app.folder.empty() && !is_directory(app.folder, ignored)) {
                app.variables["PWD"] = app.folder = std::filesystem::current_path();
            }
            path = find_program(app.words.front(), app.variables, app.folder);
            continue;
        }
        if (spec.spawn) {
            app.variables["PWD"] = app.folder = folder_here(*spec.spawn, app.folder);
        }
        for (const auto& [name, value] : setting.exported) {
            app.variables[name] = value;
        }
        if (spec.options.cpus_per_rank() != 0) {
            app.variables.emplace("OMP_NUM_THREADS", std::to_string(spec.options.cpus_per_rank()));
        }
        if (tolerance_of(spec.options, app.variables) == v1::TOLERATE_CHILDREN) {
            outlive_tcp_peers(app.variables);
        }
        add_open_mpi_plugins(app.variables, setting.open_mpi_plugins);
        if (!setting.ambiguous_addresses.empty()) {
            const auto library = mpi_library_of(app.words, app.variables, app.folder);
            programs.network_warning =
                avoid_addresses(setting.ambiguous_addresses, host_network(app.variables, library), app.variables);
        }
        path = spec.spawn ? find_spawned_program(*spec.spawn, app)
                          : find_program(app.words.front(), app.variables, app.folder);
    }
    return programs;
}

} // namespace rdv::launch
