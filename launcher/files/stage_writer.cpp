#include "launcher/files/stage_writer.h"

#include <array>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/files/stage_files.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

Descriptor open_folder(int base, const std::string& name, int flags) {
    return Descriptor(::openat(base, name.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC | flags));
}

fs::path folder_of(const fs::path& path) {
    return path.has_parent_path() ? path.parent_path() : ".";
}

bool is_the_source(int folder, const std::string& name, const wire::StagePiece& piece) {
    struct stat facts {};
    return ::fstatat(folder, name.c_str(), &facts, piece.path().empty() ? 0 : AT_SYMLINK_NOFOLLOW) == 0 &&
           facts.st_ino == piece.inode() && to_nanoseconds(facts.st_ctim) == piece.changed_ns();
}

} // namespace

StageWriter::StageWriter(std::vector<fs::path> roots, std::string draft_name)
    : roots_(std::move(roots)), draft_name_(std::move(draft_name)) {
    for (auto& root : roots_) {
        root = root.has_filename() || !root.has_relative_path() ? root : root.parent_path();
    }
}

std::vector<fs::path> StageWriter::draft_paths() const {
    std::vector<fs::path> paths;
    for (const auto& root : roots_) {
        paths.push_back(root / draft_name_);
        paths.push_back(folder_of(root) / draft_name_);
    }
    return paths;
}

void StageWriter::write(const wire::StageChunk& chunk) {
    for (const auto& piece : chunk.pieces()) {
        if (piece.offset() == 0) {
            begin(piece);
        }
        if (piece.kind() == wire::StagePiece::FILE) {
            append(piece);
        }
    }
}

void StageWriter::begin(const wire::StagePiece& piece) {
    find_place(piece);
    draft_.reset();
    received_ = 0;
    checksum_ = 0;
    if (is_the_source(place_.folder.get(), place_.name, piece)) {
        return;
    }
    if (piece.kind() == wire::StagePiece::FOLDER) {
        make_folder(piece);
    } else if (piece.kind() == wire::StagePiece::LINK && !piece.path().empty()) {
        require(::symlinkat(piece.data().c_str(), place_.draft_folder.get(), draft_name_.c_str()) == 0);
        put_draft_in_place();
    } else {
        draft_.reset(
            ::openat(place_.draft_folder.get(), draft_name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
        require(static_cast<bool>(draft_));
    }
}

void StageWriter::find_place(const wire::StagePiece& piece) {
    const auto& root = roots_.at(piece.root());
    if (piece.path().empty()) {
        path_ = root;
        fs::create_directories(folder_of(root));
        place_ = {open_folder(AT_FDCWD, folder_of(root), 0), root.has_filename() ? root.filename() : ".",
                  open_folder(AT_FDCWD, folder_of(root), 0)};
        require(place_.folder && place_.draft_folder);
        return;
    }
    path_ = root / piece.path();
    place_ = {open_folder(AT_FDCWD, root, 0), ".", open_folder(AT_FDCWD, root, 0)};
    for (const auto name : split(piece.path(), '/')) {
        if (name.empty() || name == "." || name == ".." || name.find('\0') != std::string_view::npos) {
            throw std::runtime_error(in_quotes(piece.path()) + " does not lie below " + in_quotes(root.string()));
        }
        require(place_.folder && place_.draft_folder);
        place_.folder = open_folder(place_.folder.get(), place_.name, O_NOFOLLOW);
        place_.name = name;
    }
    require(static_cast<bool>(place_.folder));
}

void StageWriter::make_folder(const wire::StagePiece& piece) const {
    const auto mode = (piece.mode() & ACCESSPERMS) | S_IRWXU;
    if (::mkdirat(place_.folder.get(), place_.name.c_str(), mode) == 0) {
        return;
    }
    require(errno == EEXIST);
    if (!open_folder(place_.folder.get(), place_.name, piece.path().empty() ? 0 : O_NOFOLLOW)) {
        throw std::runtime_error(in_quotes(path_.string()) + " is to be a folder, but a file or link is in its place");
    }
}

void StageWriter::append(const wire::StagePiece& piece) {
    checksum_ = extend_checksum(checksum_, piece.data());
    if (piece.offset() != received_ || (piece.has_checksum() && piece.checksum() != checksum_)) {
        throw std::runtime_error(in_quotes(path_.string()) + " was damaged on the way: its checksum is wrong");
    }
    received_ += piece.data().size();
    if (!draft_) {
        return;
    }
    require(write_all(draft_.get(), piece.data()));
    if (piece.has_checksum()) {
        const timespec modified{piece.modified_ns() / nanoseconds_per_second,
                                std::max<std::int64_t>(0, piece.modified_ns() % nanoseconds_per_second)};
        const std::array times{modified, modified};
        require(::fchmod(draft_.get(), piece.mode() & ACCESSPERMS) == 0 &&
                ::futimens(draft_.get(), times.data()) == 0 && ::close(draft_.release()) == 0);
        put_draft_in_place();
    }
}

void StageWriter::put_draft_in_place() const {
    require(::renameat(place_.draft_folder.get(), draft_name_.c_str(), place_.folder.get(), place_.name.c_str()) == 0);
}

void StageWriter::require(bool succeeded) const {
    if (!succeeded) {
        throw_errno("cannot write " + in_quotes(path_.string()));
    }
}

} // namespace rdv::launch
