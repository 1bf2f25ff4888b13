#include "support/spawn.h"

#include <csignal>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv {
namespace {

class SpawnSettings {
public:
    SpawnSettings() {
        ::posix_spawn_file_actions_init(&files_);
        ::posix_spawnattr_init(&attributes_);
    }
    SpawnSettings(const SpawnSettings&) = delete;
    SpawnSettings& operator=(const SpawnSettings&) = delete;
    ~SpawnSettings() {
        ::posix_spawn_file_actions_destroy(&files_);
        ::posix_spawnattr_destroy(&attributes_);
    }

    void hand_on(const std::vector<int>& descriptors) {
        const int count = static_cast<int>(descriptors.size());
        for (int target = 0; const int source : descriptors) {
            if (source == null_device) {
                ::posix_spawn_file_actions_addopen(&files_, target++, "/dev/null", O_RDWR, 0);
            } else {
                // One among the targets could be replaced before its turn.
                ::posix_spawn_file_actions_adddup2(&files_, source < count ? copy_above(source, count) : source,
                                                   target++);
            }
        }
        close_from(count);
    }

    void set_signals_and_session(bool detached) {
        sigset_t signals{};
        ::sigemptyset(&signals);
        ::posix_spawnattr_setsigmask(&attributes_, &signals);
        detached ? ::sigfillset(&signals) : ::sigaddset(&signals, SIGPIPE);
        ::posix_spawnattr_setsigdefault(&attributes_, &signals);
        const int flags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | (detached ? POSIX_SPAWN_SETSID : 0);
        ::posix_spawnattr_setflags(&attributes_, static_cast<short>(flags));
    }

    [[nodiscard]] pid_t start(char* const* words, char* const* variables) const {
        pid_t child = 0;
        if (const int cause = ::posix_spawnp(&child, words[0], &files_, &attributes_, words, variables); cause != 0) {
            throw std::system_error(cause, std::generic_category(), "cannot run " + in_quotes(words[0]));
        }
        return child;
    }

private:
    int copy_above(int source, int lowest) {
        if (!copies_.emplace_back(::fcntl(source, F_DUPFD_CLOEXEC, lowest))) {
            throw_errno("cannot duplicate a descriptor");
        }
        return copies_.back().get();
    }

    void close_from(int lowest) {
#if __GLIBC_PREREQ(2, 34)
        ::posix_spawn_file_actions_addclosefrom_np(&files_, lowest);
#else
        std::error_code ignored;
        for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
            if (const auto number = parse_integer(entry.path().filename().string()); number >= lowest) {
                ::posix_spawn_file_actions_addclose(&files_, static_cast<int>(*number));
            }
        }
#endif
    }

    posix_spawn_file_actions_t files_{};
    posix_spawnattr_t attributes_{};
    std::vector<Descriptor> copies_;
};

} // namespace

pid_t spawn(SpawnPlan plan) {
    SpawnSettings settings;
    settings.hand_on(plan.descriptors);
    settings.set_signals_and_session(plan.detached);
    return settings.start(exec_array(plan.words).data(), plan.variables ? exec_array(*plan.variables).data() : environ);
}

std::optional<int> await_exit(pid_t child) {
    int status = 0;
    if (TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)) != child) {
        return std::nullopt;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : status_after_signal + WTERMSIG(status);
}

std::vector<char*> exec_array(std::vector<std::string>& strings) {
    std::vector<char*> array;
    array.reserve(strings.size() + 1);
    for (auto& text : strings) {
        array.push_back(text.data());
    }
    array.push_back(nullptr);
    return array;
}

} // namespace rdv
