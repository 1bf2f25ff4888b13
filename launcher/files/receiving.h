// What every receiver of files needs. All of it throws std::runtime_error.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "files.pb.h"
#include "support/system.h"

namespace rdv::launch {

/// Refuses a name that would lead out of `folder`.
[[nodiscard]] std::filesystem::path entry_in(const std::filesystem::path& folder, const std::string& name);

/// Throws errno, as a failure to write `path`.
void require_written(bool succeeded, const std::filesystem::path& path);

/// A file or link that is put together beside its place, and takes that place only when it is whole.
class Draft {
public:
    /// It is made at `path`. Errors name `place`.
    Draft(std::filesystem::path path, std::filesystem::path place);

    /// Returns whether the draft is now whole, with the right checksum, permissions and time.
    [[nodiscard]] bool add(const wire::FilePiece& piece);
    void move_to(const std::filesystem::path& target) const;
    void discard() const;

    [[nodiscard]] const std::filesystem::path& path() const { return path_; }
    [[nodiscard]] const std::filesystem::path& place() const { return place_; }

private:
    std::filesystem::path path_;
    std::filesystem::path place_;
    Descriptor file_;
    std::uint64_t received_ = 0;
    std::uint32_t checksum_ = 0;
};

/// Makes folders with their modes, but keeps those that forbid writing open until all files are in.
class FolderMaker {
public:
    FolderMaker() = default;
    FolderMaker(const FolderMaker&) = delete;
    FolderMaker& operator=(const FolderMaker&) = delete;
    ~FolderMaker() { close_all(); }

    /// A folder that exists already keeps its mode. A link to a folder is accepted only for a root.
    void make(const std::filesystem::path& path, const wire::Folder& folder);
    /// Makes a folder writable for its owner until close_all. Returns false if its mode was not the obstacle.
    [[nodiscard]] bool open_up(const std::filesystem::path& path);
    void close_all();

private:
    std::vector<std::pair<std::filesystem::path, mode_t>> opened_;
};

} // namespace rdv::launch
