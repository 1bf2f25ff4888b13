#include "launcher/files/stage_reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/files/stage_files.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

std::uint64_t bytes_in(const fs::path& root) {
    if (::access(root.c_str(), R_OK) != 0) {
        throw_errno("cannot read " + in_quotes(root.string()));
    }
    if (!fs::is_directory(root)) {
        return fs::is_regular_file(root) ? fs::file_size(root) : 0;
    }
    std::uint64_t bytes = 0;
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
        bytes += !entry.is_symlink() && entry.is_regular_file() ? entry.file_size() : 0;
    }
    return bytes;
}

} // namespace

StageReader::StageReader(std::vector<fs::path> roots) : roots_(std::move(roots)) {
    for (const auto& root : roots_) {
        total_bytes_ += bytes_in(root);
    }
}

wire::StageChunk StageReader::next(std::size_t bytes) {
    wire::StageChunk chunk;
    chunk.set_total_bytes(total_bytes_);
    for (std::size_t used = 0; used < bytes;) {
        if (!file_) {
            const auto path = next_path();
            if (!path) {
                chunk.set_last(true);
                break;
            }
            open(*path);
        }
        auto& piece = *chunk.add_pieces() = current_;
        if (file_) {
            read_into(piece, bytes - used);
        }
        used += piece.ByteSizeLong();
    }
    return chunk;
}

std::optional<fs::path> StageReader::next_path() {
    if (walk_ != fs::end(walk_)) {
        auto path = walk_->path();
        ++walk_;
        return path;
    }
    if (next_root_ == roots_.size()) {
        return std::nullopt;
    }
    const auto& root = roots_[next_root_++];
    if (fs::is_directory(root)) {
        walk_ = fs::recursive_directory_iterator(root);
    }
    return root;
}

void StageReader::open(const fs::path& path) {
    const auto& root = roots_[next_root_ - 1];
    struct stat facts {};
    if ((path == root ? ::stat(path.c_str(), &facts) : ::lstat(path.c_str(), &facts)) != 0) {
        throw_errno("cannot read " + in_quotes(path.string()));
    }
    path_ = path;
    current_.Clear();
    current_.set_root(static_cast<std::uint32_t>(next_root_ - 1));
    current_.set_path(path == root ? "" : path.lexically_relative(root).string());
    current_.set_mode(facts.st_mode & ACCESSPERMS);
    current_.set_modified_ns(to_nanoseconds(facts.st_mtim));
    current_.set_changed_ns(to_nanoseconds(facts.st_ctim));
    current_.set_inode(facts.st_ino);
    if (S_ISDIR(facts.st_mode)) {
        current_.set_kind(wire::StagePiece::FOLDER);
    } else if (S_ISLNK(facts.st_mode)) {
        current_.set_kind(wire::StagePiece::LINK);
        current_.set_data(fs::read_symlink(path).string());
    } else if (!S_ISREG(facts.st_mode)) {
        throw std::runtime_error(in_quotes(path.string()) + " is not a file, a folder or a link");
    } else if (file_.reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC)); !file_) {
        throw_errno("cannot read " + in_quotes(path.string()));
    }
    file_bytes_ = static_cast<std::uint64_t>(facts.st_size);
    checksum_ = 0;
}

void StageReader::read_into(wire::StagePiece& piece, std::size_t bytes) {
    auto& data = *piece.mutable_data();
    data.resize(std::min<std::uint64_t>(bytes, file_bytes_ - current_.offset()));
    const auto count = TEMP_FAILURE_RETRY(::read(file_.get(), data.data(), data.size()));
    struct stat facts {};
    if (count < 0 || ::fstat(file_.get(), &facts) != 0) {
        throw_errno("cannot read " + in_quotes(path_.string()));
    }
    if ((count == 0 && !data.empty()) || to_nanoseconds(facts.st_mtim) != current_.modified_ns()) {
        throw std::runtime_error(in_quotes(path_.string()) + " changed while it was read");
    }
    data.resize(static_cast<std::size_t>(count));
    checksum_ = extend_checksum(checksum_, data);
    current_.set_offset(current_.offset() + data.size());
    if (current_.offset() == file_bytes_) {
        piece.set_checksum(checksum_);
        file_.reset();
    }
}

} // namespace rdv::launch
