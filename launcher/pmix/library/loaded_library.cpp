#include "launcher/pmix/library/loaded_library.h"

#include <algorithm>
#include <functional>
#include <set>
#include <stdexcept>

#include <fmt/core.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv::launch::libpmix {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_bytes_from_proc = 64U << 20U;

/// Its folder in /proc. The newest processes come first, and as a rule a rank is among them.
fs::path holder_of(std::uint64_t socket_inode) {
    const fs::path wanted = fmt::format("socket:[{}]", socket_inode);
    auto processes = entries_of("/proc");
    std::ranges::reverse(processes);
    for (const auto& process : processes) {
        if (!parse_integer(process.filename().string())) {
            continue;
        }
        for (const auto& descriptor : entries_of(process / "fd")) {
            if (std::error_code ignored; fs::read_symlink(descriptor, ignored) == wanted) {
                return process;
            }
        }
    }
    throw std::runtime_error("the system does not show the rank's process");
}

std::set<fs::path> files_mapped_by(const fs::path& process) {
    std::set<fs::path> files;
    const auto maps = read_file(process / "maps", most_bytes_from_proc).value_or("");
    for (const auto line : split(maps, '\n')) {
        if (const auto slash = line.find('/'); slash != std::string_view::npos) {
            files.emplace(line.substr(slash));
        }
    }
    return files;
}

/// Python's wheels put a dash and a checksum after a library's name.
bool is_library(const fs::path& file, std::initializer_list<std::string_view> names) {
    const auto name = file.filename().string();
    return std::ranges::any_of(names, [&](std::string_view stem) {
        return name.starts_with(stem) && name.find_first_of(".-", stem.size()) == stem.size();
    });
}

Variables search_variables_of(const fs::path& process) {
    const auto bytes = read_file(process / "environ", most_bytes_from_proc).value_or("");
    return matching(parse_variables(bytes),
                    {"LD_LIBRARY_PATH", "PMIX_INSTALL_PREFIX", "PMIX_MCA_mca_base_component_path"});
}

} // namespace

bool ranks_have_loaded(const std::string& nspace, std::string_view name) {
    return std::ranges::any_of(entries_of("/proc"), [&](const fs::path& process) {
        try {
            return parse_integer(process.filename().string()) &&
                   parse_variables(
                       read_file(process / "environ", most_bytes_from_proc).value_or(""))["PMIX_NAMESPACE"] == nspace &&
                   std::ranges::any_of(files_mapped_by(process),
                                       [&](const fs::path& file) { return is_library(file, {name}); });
        } catch (const std::system_error&) {
            return false;
        }
    });
}

LoadedLibrary library_behind(std::uint64_t socket_inode) {
    const auto process = holder_of(socket_inode);
    LoadedLibrary library{.variables = search_variables_of(process)};
    bool found = false;
    for (const auto& file : files_mapped_by(process)) {
        const bool is_pmix = is_library(file, {"libpmix"});
        const bool is_runtime = is_library(file, {"libstdc++", "libgcc_s"});
        if (!is_pmix && !is_runtime &&
            !is_library(file, {"libhwloc", "libevent", "libevent_core", "libevent_pthreads"})) {
            continue;
        }
        // A rank in a container has other files under the same names.
        if (std::error_code ignored; fs::equivalent(file, process / "root" / file.relative_path(), ignored)) {
            (is_runtime ? library.runtime : library.files).push_back(file);
            found = found || is_pmix;
        } else if (is_pmix) {
            throw std::runtime_error(in_quotes(file.string()) + " is in a container, or has been replaced");
        }
    }
    if (!found) {
        throw std::runtime_error("the program has it built in");
    }
    return library;
}

} // namespace rdv::launch::libpmix
