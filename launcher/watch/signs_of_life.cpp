#include "launcher/watch/signs_of_life.h"

#include <algorithm>
#include <span>

#include <fmt/core.h>
#include <glob.h>

#include "launcher/files/file_facts.h"
#include "launcher/inspection/processes.h"
#include "support/text.h"

namespace rdv::launch {

std::string fingerprint_of_files(const std::vector<std::string>& patterns) {
    std::string all;
    for (const auto& pattern : patterns) {
        glob_t found{};
        ::glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE, nullptr, &found);
        for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
            if (const auto facts = facts_of(path, Links::follow)) {
                all += fmt::format("{} {} {}\n", path, facts->bytes, facts->modified_ns());
            }
        }
        ::globfree(&found);
    }
    return fingerprint(all);
}

ProcessSigns signs_of(const std::vector<pid_t>& started) {
    ProcessSigns signs;
    if (!proc_is_own()) {
        return signs;
    }
    const ProcessTree tree;
    for (const auto root : started) {
        const auto family = tree.family_of(root);
        for (const auto pid : family) {
            // A tracer that is part of the rank's command, such as strace, is there for the whole run.
            const auto tracer = parse_integer(status_field(read_proc(pid, "status"), "TracerPid")).value_or(0);
            signs.is_debugged |= tracer != 0 && (std::ranges::count(family, tracer) == 0 || state_of(pid) == "traced");
            if (runs_mpi_launcher(pid)) {
                const auto bytes = parse_integer(status_field(read_proc(pid, "io"), "wchar")).value_or(0);
                signs.bytes_of_mpi_launchers =
                    signs.bytes_of_mpi_launchers.value_or(0) + static_cast<std::uint64_t>(bytes);
            }
        }
    }
    return signs;
}

} // namespace rdv::launch
