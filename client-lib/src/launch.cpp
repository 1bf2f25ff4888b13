#include "client-lib/src/launch.h"

#include <dlfcn.h>
#include <unistd.h>

#include "client-lib/src/error.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::client {
namespace {

namespace fs = std::filesystem;

/// The loader's path may be relative to a folder that the program later leaves.
[[gnu::constructor]] void resolve_library_path_early() {
    guarded(library_path);
}

std::string find_program() {
    for (const char* folder : {RDV_PROGRAMS_FROM_LIBRARY, "../bin"}) {
        if (const auto program = (library_path().parent_path() / folder / "rdv").lexically_normal();
            program.is_absolute() && ::access(program.c_str(), X_OK) == 0) {
            return program;
        }
    }
    return "rdv";
}

/// The agent is detached and inherits none of the rank's streams, because mpirun waits until those are closed, and
/// signals the rank's process group.
pid_t spawn_agent(const std::string& program, const Descriptor& listener, const std::string& uri) {
    std::vector descriptors(listener_descriptor, null_device);
    descriptors.push_back(listener.get());
    is_starting_agent = true;
    try {
        const pid_t agent = spawn({.words = {program, "agent"},
                                   .variables = with_variables(environ, {{"RDV_URI", uri}, {"LD_PRELOAD", ""}}),
                                   .descriptors = descriptors,
                                   .detached = true});
        is_starting_agent = false;
        return agent;
    } catch (const std::system_error& error) {
        is_starting_agent = false;
        throw Error(RDV_SYSTEM, "cannot start the program `rdv`, which must be in ../bin from " +
                                    in_quotes(library_path().parent_path().string()) +
                                    " or on PATH: " + error.code().message());
    }
}

} // namespace

char** ExecArray::pointers() {
    pointers_ = exec_array(texts_);
    return pointers_.data();
}

const fs::path& library_path() {
    static const auto* const path = [] {
        Dl_info library{};
        ::dladdr(reinterpret_cast<void*>(&find_program), &library);
        std::error_code ignored;
        return new fs::path(fs::canonical(library.dli_fname != nullptr ? library.dli_fname : "", ignored));
    }();
    return *path;
}

void start_agent(const Descriptor& listener, const std::string& uri) {
    const auto program = find_program();
    // `rdv agent` forks and exits at once. There is no status if the program has reaped the child itself. If it was
    // killed, the client finds its socket closed and starts another.
    constexpr int killed = 128;
    if (const int status = await_exit(spawn_agent(program, listener, uri)).value_or(0);
        status != 0 && status <= killed) {
        throw Error(RDV_SYSTEM, in_quotes(program + " agent") + " exited with status " + std::to_string(status) +
                                    ": see whether `rdv status` runs on this host");
    }
}

} // namespace rdv::client
