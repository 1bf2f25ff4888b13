#include "support/system.h"

#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <system_error>

#include <fcntl.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/text.h"

namespace rdv {
namespace {

/// A complete file beside `target` that goes away again unless it is renamed.
class TemporaryFile {
public:
    TemporaryFile(const std::filesystem::path& target, std::string_view content)
        : path_(target.string() + ".tmp-" + to_hex(random_bytes(6))) {
        const Descriptor file(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
        if (!file || !write_all(file.get(), content) || ::fsync(file.get()) != 0) {
            const int cause = errno;
            ::unlink(path_.c_str());
            errno = cause;
            throw_errno("cannot write " + in_quotes(target.string()));
        }
    }
    TemporaryFile(const TemporaryFile&) = delete;
    TemporaryFile& operator=(const TemporaryFile&) = delete;
    ~TemporaryFile() { ::unlink(path_.c_str()); }

    [[nodiscard]] const char* path() const { return path_.c_str(); }

private:
    std::string path_;
};

Descriptor open_folder_of(const std::filesystem::path& path) {
    const auto folder = path.has_parent_path() ? path.parent_path() : ".";
    return Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

} // namespace

void Descriptor::reset(int fd) {
    if (fd_ >= 0) {
        ::close(fd_);
    }
    fd_ = fd;
}

void throw_errno(const std::string& what) {
    throw std::system_error(errno, std::generic_category(), what);
}

std::optional<std::string> environment(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::string host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    ::gethostname(name.data(), name.size() - 1);
    return printable(name.data());
}

std::string program_name() {
    return printable(program_invocation_short_name);
}

std::string random_bytes(std::size_t count) {
    std::string bytes(count, '\0');
    if (::getentropy(bytes.data(), count) != 0) {
        throw_errno("cannot get random bytes");
    }
    return bytes;
}

std::uint64_t random_id() {
    std::uint64_t id = 0;
    while (id == 0) {
        std::memcpy(&id, random_bytes(sizeof id).data(), sizeof id);
    }
    return id;
}

std::uint64_t raise_descriptor_limit() {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    const rlimit raised{limit.rlim_max, limit.rlim_max};
    return ::setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

bool write_all(int fd, std::string_view bytes) {
    while (!bytes.empty()) {
        const auto written = ::write(fd, bytes.data(), bytes.size());
        if (written >= 0) {
            bytes.remove_prefix(static_cast<std::size_t>(written));
        } else if (errno == EAGAIN) {
            pollfd writable{fd, POLLOUT, 0};
            ::poll(&writable, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

bool has_hung_up(int socket) {
    pollfd peer{socket, POLLRDHUP, 0};
    return ::poll(&peer, 1, 0) > 0;
}

void tell_user(std::string_view text) {
    write_all(STDERR_FILENO, "rdv: " + printable(text) + "\n");
}

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
    std::vector<std::filesystem::path> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator next(folder, error), end; !error && next != end; next.increment(error)) {
        entries.push_back(next->path());
    }
    return entries;
}

std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t most_bytes) {
    const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file && (errno == ENOENT || errno == ESTALE)) {
        return std::nullopt;
    }
    if (!file) {
        throw_errno("cannot read " + in_quotes(path.string()));
    }
    std::string content;
    std::array<char, 16384> piece{};
    while (content.size() < most_bytes) {
        const auto count = ::read(file.get(), piece.data(), std::min(piece.size(), most_bytes - content.size()));
        if (count > 0) {
            content.append(piece.data(), static_cast<std::size_t>(count));
        } else if (count == 0) {
            break;
        } else if (errno == ESTALE) {
            return std::nullopt;
        } else if (errno != EINTR) {
            throw_errno("cannot read " + in_quotes(path.string()));
        }
    }
    return content;
}

void replace_file(const std::filesystem::path& path, std::string_view content) {
    const TemporaryFile temporary(path, content);
    if (::rename(temporary.path(), path.c_str()) != 0) {
        throw_errno("cannot write " + in_quotes(path.string()));
    }
    sync_folder_of(path);
}

bool create_file(const std::filesystem::path& path, std::string_view content) {
    const TemporaryFile temporary(path, content);
    const bool linked = ::link(temporary.path(), path.c_str()) == 0;
    const int cause = errno;
    // NFS can report a failure for a link that it has made, if its reply was lost. A link count of 2 shows that it
    // succeeded.
    struct stat status {};
    if (linked || (::stat(temporary.path(), &status) == 0 && status.st_nlink == 2)) {
        sync_folder_of(path);
        return true;
    }
    if (cause != EEXIST) {
        errno = cause;
        throw_errno("cannot create " + in_quotes(path.string()));
    }
    return false;
}

void refresh_folder_of(const std::filesystem::path& path) {
    open_folder_of(path);
}

void sync_folder_of(const std::filesystem::path& path) {
    ::fsync(open_folder_of(path).get());
}

} // namespace rdv
