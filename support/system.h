// Thin wrappers over the operating system. Those that can fail throw std::system_error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rdv {

/// Owns a file descriptor.
class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int fd) : fd_(fd) {}
    Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        reset(other.release());
        return *this;
    }
    ~Descriptor() { reset(); }

    [[nodiscard]] int get() const { return fd_; }
    [[nodiscard]] int release() { return std::exchange(fd_, -1); }
    void reset(int fd = -1);
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

/// Throws errno, with `what` in front of its text.
[[noreturn]] void throw_errno(const std::string& what);

/// The variable's value; nothing if it is unset or empty.
[[nodiscard]] std::optional<std::string> environment(const char* name);

[[nodiscard]] std::string host_name();
[[nodiscard]] std::string program_name();
[[nodiscard]] std::string random_bytes(std::size_t count);
/// Never 0.
[[nodiscard]] std::uint64_t random_id();

/// Raises the limit on open descriptors as far as allowed, and returns it.
std::uint64_t raise_descriptor_limit();

/// False if the descriptor failed before everything was written.
bool write_all(int fd, std::string_view bytes);

/// Whether the other end has closed the socket, even if what it sent is still unread.
[[nodiscard]] bool has_hung_up(int socket);

/// Writes "rdv: TEXT" to stderr as one printable line.
void tell_user(std::string_view text);

/// The first `most_bytes` of the file; nothing if it does not exist.
[[nodiscard]] std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t most_bytes);

/// Lists a folder without failing if it vanishes, or if this user may not read it.
[[nodiscard]] std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

/// Puts a file of mode 0600 in place, whole or not at all.
void replace_file(const std::filesystem::path& path, std::string_view content);

/// Like replace_file, but false if the file exists. Of several racers exactly one wins, on NFS too.
[[nodiscard]] bool create_file(const std::filesystem::path& path, std::string_view content);

/// Makes an NFS client drop what it has cached about which files are beside `path`.
void refresh_folder_of(const std::filesystem::path& path);

/// Makes the creation or renaming of `path` survive a crash of the host.
void sync_folder_of(const std::filesystem::path& path);

} // namespace rdv
