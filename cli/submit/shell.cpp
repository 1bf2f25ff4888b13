#include "cli/submit/shell.h"

#include <algorithm>
#include <csignal>
#include <vector>

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include "batch/job.h"
#include "support/spawn.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

/// Unlike a pipe it never fills up, and a daemon that the command leaves behind cannot hold it open.
Descriptor memory_file(std::string_view content) {
    Descriptor file(::memfd_create("rdv-submit", MFD_CLOEXEC));
    if (!file || !write_all(file.get(), content) || ::lseek(file.get(), 0, SEEK_SET) != 0) {
        throw_errno("cannot make a file in memory");
    }
    return file;
}

std::string content_of(const Descriptor& file) {
    std::string content(static_cast<std::size_t>(std::max<off_t>(::lseek(file.get(), 0, SEEK_END), 0)), '\0');
    if (::pread(file.get(), content.data(), content.size(), 0) < 0) {
        throw_errno("cannot read a command's output");
    }
    return content;
}

std::vector<std::string> environment_to_hand_on(const std::function<bool(std::string_view)>& is_handed_on) {
    std::vector<std::string> entries;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        const auto name = text.substr(0, text.find('='));
        // With SBATCH_WAIT, sbatch would return only when the jobs have ended.
        if (name != "RDV_URI" && name != "SBATCH_WAIT" && !identifies_job(name) &&
            (!is_handed_on || is_handed_on(name))) {
            entries.emplace_back(text);
        }
    }
    return entries;
}

} // namespace

Outcome run_shell(const std::string& command, std::string_view input,
                  const std::function<bool(std::string_view)>& is_handed_on) {
    // Where the caller ignores it, the exit status would be lost.
    std::signal(SIGCHLD, SIG_DFL);
    const auto in = memory_file(input);
    const auto out = memory_file({});
    const auto errors = memory_file({});
    const auto status = await_exit(spawn({.words = {"/bin/sh", "-c", command},
                                          .variables = environment_to_hand_on(is_handed_on),
                                          .descriptors = {in.get(), out.get(), errors.get()}}));
    if (!status) {
        throw std::runtime_error("cannot learn how " + in_quotes(command) + " ended");
    }
    return {*status, content_of(out), content_of(errors)};
}

std::string describe_failure(const std::string& command, const Outcome& outcome) {
    std::string said(trim(outcome.errors + outcome.output));
    std::ranges::replace(said, '\n', ' ');
    return fmt::format("`{}` exited with status {}{}{}", command, outcome.status, said.empty() ? "" : ": ", said);
}

} // namespace rdv::submit
