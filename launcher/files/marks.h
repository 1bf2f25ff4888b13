// How the hosts of one transfer find out which folders they share.
//
// Nothing that stat() returns can tell: hosts cloned from one image agree on inodes and times, and a shared folder
// changes while it is copied. So each host tries to make a hidden sub-folder, the mark, whose name all work out alike.
// Of the hosts that share a folder exactly one succeeds, on NFS too. A receiver keeps its unfinished file in its mark,
// which is on the same file system as the file's place.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace rdv::launch {

class Marks {
public:
    enum class Claim { won, lost, impossible };
    using OnMade = std::function<void(const std::filesystem::path&)>;

    /// `transfer` is the same on all its hosts, and differs from that of any other transfer.
    /// `on_made` learns of each mark, so that it can be removed even if this process is killed.
    explicit Marks(std::string transfer, OnMade on_made = {});
    Marks(const Marks&) = delete;
    Marks& operator=(const Marks&) = delete;
    ~Marks() { remove_all(); }

    /// Marks with different keys have nothing to do with each other.
    [[nodiscard]] std::filesystem::path path_of(const std::filesystem::path& folder, std::string_view key) const;
    /// If it is impossible, errno says why.
    Claim claim(const std::filesystem::path& folder, std::string_view key);
    [[nodiscard]] bool exists(const std::filesystem::path& folder, std::string_view key) const;
    /// Removes the marks that this host has made.
    void remove_all();

    /// Whether this is the name of a mark, of this transfer or of another.
    [[nodiscard]] static bool is_mark(std::string_view name);
    /// The key for the folder at `below` under a root, or for the file that is the root and has this name.
    [[nodiscard]] static std::string key_of(std::uint32_t root, const std::filesystem::path& below);

private:
    std::string transfer_;
    OnMade on_made_;
    std::vector<std::filesystem::path> made_;
};

} // namespace rdv::launch
