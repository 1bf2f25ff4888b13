#include "launcher/files/receiving.h"

#include <array>

#include <fcntl.h>
#include <unistd.h>

#include "launcher/files/file_facts.h"
#include "launcher/files/marks.h"
#include "support/text.h"

namespace rdv::launch {

namespace fs = std::filesystem;

fs::path entry_in(const fs::path& folder, const std::string& name) {
    if (name.empty() || name == "." || name == ".." || name.find_first_of("/\0", 0, 2) != std::string::npos) {
        throw std::runtime_error(in_quotes(name) + " does not lie in " + in_quotes(folder.string()));
    }
    return folder == "." ? fs::path(name) : folder / name;
}

void require_written(bool succeeded, const fs::path& path) {
    if (!succeeded) {
        throw_errno("cannot write " + in_quotes(path.string()));
    }
}

Draft::Draft(fs::path path, fs::path place) : path_(std::move(path)), place_(std::move(place)) {}

bool Draft::add(const wire::FilePiece& piece) {
    if (piece.kind() == wire::FilePiece::UNREADABLE) {
        throw std::runtime_error("the sender says: " + piece.data());
    }
    if (piece.kind() == wire::FilePiece::LINK) {
        require_written(::symlink(piece.data().c_str(), path_.c_str()) == 0, place_);
        return true;
    }
    checksum_ = extend_checksum(checksum_, piece.data());
    if (piece.offset() != received_ || (piece.has_checksum() && piece.checksum() != checksum_)) {
        throw std::runtime_error(in_quotes(place_.string()) + " was damaged on the way: its checksum is wrong");
    }
    received_ += piece.data().size();
    if (!file_) {
        file_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    }
    require_written(file_ && write_all(file_.get(), piece.data()), place_);
    if (piece.has_checksum()) {
        const timespec modified{piece.modified_ns() / nanoseconds_per_second,
                                std::max<std::int64_t>(0, piece.modified_ns() % nanoseconds_per_second)};
        const std::array times{modified, modified};
        require_written(::fchmod(file_.get(), piece.mode() & ACCESSPERMS) == 0 &&
                            ::futimens(file_.get(), times.data()) == 0 && ::close(file_.release()) == 0,
                        place_);
    }
    return piece.has_checksum();
}

void Draft::move_to(const fs::path& target) const {
    require_written(::rename(path_.c_str(), target.c_str()) == 0, target);
}

void Draft::discard() const {
    ::unlink(path_.c_str());
}

void FolderMaker::make(const fs::path& path, const wire::Folder& folder) {
    const bool is_root = !folder.has_parent();
    if (is_root) {
        fs::create_directories(folder_of(path));
    }
    const mode_t mode = folder.mode() & ALLPERMS;
    if (::mkdir(path.c_str(), mode | S_IRWXU) == 0) {
        // mkdir obeys the umask. Some file systems have no modes, which is no reason to fail.
        ::chmod(path.c_str(), mode | S_IRWXU);
        if ((mode & S_IRWXU) != S_IRWXU) {
            opened_.emplace_back(path, mode);
        }
        return;
    }
    require_written(errno == EEXIST, path);
    if (const auto facts = facts_of(path, is_root ? Links::follow : Links::keep); !facts || !S_ISDIR(facts->mode)) {
        throw std::runtime_error(in_quotes(path.string()) + " is to be a folder, but a file or link is in its place");
    }
}

bool FolderMaker::open_up(const fs::path& path) {
    const auto facts = facts_of(path, Links::follow);
    if (!facts || (facts->mode & S_IWUSR) != 0 || ::chmod(path.c_str(), (facts->mode & ALLPERMS) | S_IWUSR) != 0) {
        return false;
    }
    opened_.emplace_back(path, facts->mode & ALLPERMS);
    return true;
}

void FolderMaker::close_all() {
    for (; !opened_.empty(); opened_.pop_back()) {
        const auto& [path, mode] = opened_.back();
        // Remove other hosts' marks too. Once the folder is read-only again, a host that shares it cannot remove its
        // own.
        std::error_code error;
        for (fs::directory_iterator entry(path, error); !error && entry != fs::end(entry); entry.increment(error)) {
            if (std::error_code ignored; Marks::is_mark(entry->path().filename().string())) {
                fs::remove_all(entry->path(), ignored);
            }
        }
        ::chmod(path.c_str(), mode);
    }
}

} // namespace rdv::launch
