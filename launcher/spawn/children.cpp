#include "launcher/spawn/children.h"

#include "launcher/process/program.h"
#include "support/text.h"

namespace rdv::launch {

std::filesystem::path folder_here(const wire::Settings::Spawn& spawn, const std::filesystem::path& folder) {
    std::error_code ignored;
    const auto relative = folder.lexically_relative(spawn.job_folder());
    if (!spawn.descends_from_run() || relative.empty() || std::filesystem::is_directory(folder, ignored)) {
        return folder;
    }
    auto own = (std::filesystem::current_path(ignored) / relative).lexically_normal();
    return *relative.begin() != ".." && std::filesystem::is_directory(own, ignored) ? own : folder;
}

std::string find_spawned_program(const wire::Settings::Spawn& spawn, const App& app) {
    const auto& name = app.words.front();
    const auto parent_folder = folder_here(spawn, spawn.parent_folder());
    const auto holds_it = [&name](const std::filesystem::path& folder) {
        std::error_code ignored;
        return std::filesystem::is_regular_file(folder / name, ignored);
    };
    for (const auto folder : split(app.path, ':')) {
        if (!folder.empty() && holds_it(parent_folder / folder)) {
            return find_program(parent_folder / folder / name, app.variables, app.folder);
        }
    }
    try {
        return find_program(name, app.variables, app.folder);
    } catch (const CannotStart&) {
        for (const auto& folder : {app.folder, parent_folder}) {
            if (holds_it(folder)) {
                return find_program(folder / name, app.variables, app.folder);
            }
        }
        throw;
    }
}

Variables contact_variables(const wire::Contact& contact, Variables pmix) {
    if (contact.way() == wire::Contact::PMI) {
        return {{"PMI_SPAWNED", "1"}};
    }
    if (contact.way() == wire::Contact::OPEN_MPI) {
        pmix["OMPI_PARENT_PORT"] = contact.port();
    }
    return pmix;
}

} // namespace rdv::launch
