// What every receiver of files needs. All of it throws std::runtime_error.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "launcher/files/file_facts.h"
#include "support/system.h"

namespace rdv::launch {

/// Refuses a name that would lead out of `folder`.
[[nodiscard]] std::filesystem::path entry_in(const std::filesystem::path& folder, const std::string& name);

/// Throws errno, as a failure to write `path`.
void require_written(bool succeeded, const std::filesystem::path& path);

/// Where a receiver keeps the files of one sender that have further names, by their link numbers. They lie in marks.
using LinkedFiles = std::map<std::uint64_t, std::filesystem::path>;

/// A file or link that is put together beside its place, and takes that place only when it is whole.
class Draft {
public:
    /// It is made at `path`, which lies in a mark. Errors name `place`.
    Draft(std::filesystem::path path, std::filesystem::path place, LinkedFiles& linked_files);
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    /// Removes it, unless it has been moved.
    ~Draft();

    /// Returns whether the draft is now whole, with the right checksum, permissions and time.
    [[nodiscard]] bool add(const wire::FilePiece& piece);
    void move_to(const std::filesystem::path& target) const;

    [[nodiscard]] const std::filesystem::path& path() const { return path_; }
    [[nodiscard]] const std::filesystem::path& place() const { return place_; }

private:
    void add_data(const wire::FilePiece& piece);
    void link_or_copy(const std::filesystem::path& from, const std::filesystem::path& to) const;

    std::filesystem::path path_;
    std::filesystem::path place_;
    LinkedFiles& linked_files_;
    Descriptor file_;
    std::uint32_t checksum_ = 0;
};

/// Makes folders with their modes and times, but keeps those that forbid writing open until all files are in.
class FolderMaker {
public:
    FolderMaker() = default;
    FolderMaker(const FolderMaker&) = delete;
    FolderMaker& operator=(const FolderMaker&) = delete;
    ~FolderMaker() { close_all(); }

    /// A folder that exists already keeps its mode. `links` says whether a link to a folder will do.
    void make(const std::filesystem::path& path, const wire::Folder& folder, Links links);
    /// Makes a folder writable for its owner until close_all. Returns false if its mode was not the obstacle.
    [[nodiscard]] bool open_up(const std::filesystem::path& path);
    void close_all();

private:
    std::vector<std::pair<std::filesystem::path, mode_t>> opened_;
    /// Each has its time of modification, which every file that comes would change.
    std::vector<std::pair<std::filesystem::path, timespec>> made_;
};

} // namespace rdv::launch
