#include "agent/autostart.h"

#include <array>
#include <csignal>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/text.h"

namespace rdv {

bool Autostart::is_enabled() {
    const auto value = environment("RDV_AUTOSTART").value_or("0");
    return value != "0" && value != "no" && value != "false" && value != "off";
}

Autostart::Autostart(EventLoop& loop, std::string uri_path, std::function<void(const std::string&)> notice)
    : loop_(loop), uri_path_(std::move(uri_path)), notice_(std::move(notice)), pause_(loop) {}

void Autostart::try_to_start() {
    if (complaints_ || pause_.pending()) {
        return;
    }
    try {
        spawn();
    } catch (const std::exception& error) {
        complaint_ = error.what();
        attempt_ended();
    }
}

void Autostart::spawn() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw_errno("cannot make a pipe");
    }
    Descriptor read_end(ends[0]);
    const Descriptor write_end(ends[1]);

    const auto sibling = std::filesystem::read_symlink("/proc/self/exe").replace_filename("rdv-server");
    const std::string program = std::filesystem::exists(sibling) ? sibling.string() : "rdv-server";
    const auto file = "file:" + uri_path_;
    const std::array<const char*, 6> arguments{program.c_str(), "--autostart", "--daemonize",
                                               "--report-uri",  file.c_str(),  nullptr};
    posix_spawn_file_actions_t files;
    ::posix_spawn_file_actions_init(&files);
    ::posix_spawn_file_actions_adddup2(&files, write_end.get(), STDERR_FILENO);
    ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    ::posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    sigset_t none;
    ::sigemptyset(&none);
    ::posix_spawnattr_setsigmask(&attributes, &none);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    errno = ::posix_spawnp(&pid_, program.c_str(), &files, &attributes, const_cast<char* const*>(arguments.data()),
                           environ);
    const int cause = errno;
    ::posix_spawn_file_actions_destroy(&files);
    ::posix_spawnattr_destroy(&attributes);
    if (cause != 0) {
        pid_ = 0;
        throw std::system_error(cause, std::generic_category(), "cannot run " + program);
    }
    // A server that loses the election, or that serves, closes its stderr without a word.
    complaints_ = std::make_unique<Channel>(loop_, std::move(read_end));
    complaints_->read([this](std::string_view text) { complaint_ += text; }, [this] { attempt_ended(); });
}

void Autostart::attempt_ended() {
    complaints_.reset();
    if (const int pid = std::exchange(pid_, 0); pid > 0) {
        ::waitpid(pid, nullptr, 0);
    }
    const std::string complaint(trim(std::exchange(complaint_, {})));
    if (!complaint.empty() && std::exchange(last_complaint_, complaint) != complaint) {
        notice_("RDV_AUTOSTART could not start a server, and will try again: " + complaint);
    }
    pause_.start(std::chrono::seconds(complaint.empty() ? 1 : 10), [] {});
}

} // namespace rdv
