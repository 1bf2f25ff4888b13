#include "launcher/files/receiving.h"

#include <array>

#include <fcntl.h>
#include <unistd.h>

#include "launcher/files/marks.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

/// The time of access stays that of the copy, since sites purge scratch files by it.
bool set_modified(const fs::path& path, const timespec& modified) {
    const std::array times{timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT}, modified};
    return ::utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) == 0;
}

} // namespace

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

Draft::Draft(fs::path path, fs::path place, LinkedFiles& linked_files)
    : path_(std::move(path)), place_(std::move(place)), linked_files_(linked_files) {}

Draft::~Draft() {
    ::unlink(path_.c_str());
}

bool Draft::add(const wire::FilePiece& piece) {
    switch (piece.kind()) {
    case wire::FilePiece::FILE:
        add_data(piece);
        return piece.has_checksum();
    case wire::FilePiece::LINK:
        require_written(::symlink(piece.data().c_str(), path_.c_str()) == 0, place_);
        // Not every file system keeps a time for a link.
        static_cast<void>(set_modified(path_, time_of(piece.modified())));
        return true;
    case wire::FilePiece::HARD_LINK:
        link_or_copy(linked_files_[piece.link_number()], path_);
        return true;
    default:
        throw std::runtime_error("the sender says: " + piece.data());
    }
}

void Draft::add_data(const wire::FilePiece& piece) {
    checksum_ = extend_checksum(checksum_, piece.data());
    if (piece.has_checksum() && piece.checksum() != checksum_) {
        throw std::runtime_error(in_quotes(place_.string()) + " was damaged on the way: its checksum is wrong");
    }
    if (!file_) {
        file_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    }
    require_written(file_ && ::lseek(file_.get(), static_cast<off_t>(piece.offset()), SEEK_SET) >= 0 &&
                        write_all(file_.get(), piece.data()),
                    place_);
    if (!piece.has_checksum()) {
        return;
    }
    const bool ends_in_hole = piece.data().empty() && piece.size() != 0;
    require_written((!ends_in_hole || ::ftruncate(file_.get(), static_cast<off_t>(piece.size())) == 0) &&
                        ::fchmod(file_.get(), piece.mode() & ACCESSPERMS) == 0 && ::close(file_.release()) == 0 &&
                        set_modified(path_, time_of(piece.modified())),
                    place_);
    if (const auto number = piece.link_number(); number != 0) {
        link_or_copy(path_, linked_files_[number] = path_.string() + "-link-" + std::to_string(number));
    }
}

/// The two may lie on different file systems, or on one without hard links.
void Draft::link_or_copy(const fs::path& from, const fs::path& to) const {
    if (::link(from.c_str(), to.c_str()) != 0) {
        const auto facts = facts_of(from);
        require_written(facts && fs::copy_file(from, to) && set_modified(to, facts->modified), place_);
    }
}

void Draft::move_to(const fs::path& target) const {
    require_written(::rename(path_.c_str(), target.c_str()) == 0, target);
}

void FolderMaker::make(const fs::path& path, const wire::Folder& folder, Links links) {
    if (!folder.has_parent()) {
        fs::create_directories(folder_of(path));
    }
    const mode_t mode = folder.mode() & ALLPERMS;
    if (::mkdir(path.c_str(), mode | S_IRWXU) == 0) {
        // mkdir obeys the umask. Some file systems have no modes, which is no reason to fail.
        ::chmod(path.c_str(), mode | S_IRWXU);
        if ((mode & S_IRWXU) != S_IRWXU) {
            opened_.emplace_back(path, mode);
        }
        made_.emplace_back(path, time_of(folder.modified()));
        return;
    }
    require_written(errno == EEXIST, path);
    if (const auto facts = facts_of(path, links); !facts || !S_ISDIR(facts->mode)) {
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
    for (const auto& [path, modified] : std::exchange(made_, {})) {
        static_cast<void>(set_modified(path, modified));
    }
}

} // namespace rdv::launch
