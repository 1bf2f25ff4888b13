#include "client-lib/src/launch.h"

#include <algorithm>
#include <csignal>

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client-lib/src/error.h"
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

/// mpirun waits for whoever holds a rank's descriptors, and signals the rank's process group.
class DetachedSpawn {
public:
    explicit DetachedSpawn(const Descriptor& listener) {
        ::posix_spawn_file_actions_init(&files_);
        ::posix_spawn_file_actions_adddup2(&files_, listener.get(), listener_descriptor);
        for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
            ::posix_spawn_file_actions_addopen(&files_, standard, "/dev/null", O_RDWR, 0);
        }
        close_the_rest();
        sigset_t signals;
        ::posix_spawnattr_init(&attributes_);
        ::sigemptyset(&signals);
        ::posix_spawnattr_setsigmask(&attributes_, &signals);
        ::sigfillset(&signals);
        ::posix_spawnattr_setsigdefault(&attributes_, &signals);
        ::posix_spawnattr_setflags(&attributes_, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    }
    DetachedSpawn(const DetachedSpawn&) = delete;
    DetachedSpawn& operator=(const DetachedSpawn&) = delete;
    ~DetachedSpawn() {
        ::posix_spawn_file_actions_destroy(&files_);
        ::posix_spawnattr_destroy(&attributes_);
    }

    /// Returns an errno.
    int run(pid_t& child, const std::string& program, Words words, Words variables) const {
        return ::posix_spawnp(&child, program.c_str(), &files_, &attributes_, words.pointers(), variables.pointers());
    }

private:
    void close_the_rest() {
#if __GLIBC_PREREQ(2, 34)
        ::posix_spawn_file_actions_addclosefrom_np(&files_, listener_descriptor + 1);
#else
        std::error_code ignored;
        for (const auto& entry : fs::directory_iterator("/proc/self/fd", ignored)) {
            if (const auto number = parse_integer(entry.path().filename().string()); number > listener_descriptor) {
                ::posix_spawn_file_actions_addclose(&files_, static_cast<int>(*number));
            }
        }
#endif
    }

    posix_spawn_file_actions_t files_{};
    posix_spawnattr_t attributes_{};
};

} // namespace

char** Words::pointers() {
    pointers_.assign(texts_.size() + 1, nullptr);
    std::ranges::transform(texts_, pointers_.begin(), [](std::string& text) { return text.data(); });
    return pointers_.data();
}

std::vector<std::string> with_variables(char** original, const std::map<std::string, std::string>& changes) {
    std::vector<std::string> variables;
    for (char** entry = original; entry != nullptr && *entry != nullptr; ++entry) {
        if (std::string variable(*entry); !changes.contains(variable.substr(0, variable.find('=')))) {
            variables.push_back(std::move(variable));
        }
    }
    for (const auto& [name, value] : changes) {
        if (!value.empty()) {
            variables.emplace_back(name).append("=").append(value);
        }
    }
    return variables;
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
    const auto variables = with_variables(environ, {{"RDV_URI", uri}, {"LD_PRELOAD", ""}});
    pid_t child = 0;
    if (const int cause = DetachedSpawn(listener).run(child, program, Words({program, "agent"}), Words(variables))) {
        throw Error(RDV_SYSTEM, "cannot start the program `rdv`, which must be in ../bin from " +
                                    in_quotes(library_path().parent_path().string()) +
                                    " or on PATH: " + std::generic_category().message(cause));
    }
    // It forks and exits at once. A program that reaps all its children gets there first.
    int status = 0;
    while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
        throw Error(RDV_SYSTEM, in_quotes(program + " agent") + " exited with status " +
                                    std::to_string(WEXITSTATUS(status)) +
                                    ": see whether `rdv status` runs on this host");
    }
}

} // namespace rdv::client
