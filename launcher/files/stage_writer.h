// Writes staged files below the receiver's own `--stage` paths, and nowhere else: it follows no link below them.
//
// It writes only to folders whose mark it has won (marks.h). So it leaves alone a folder that it shares with the
// sender, and of several receivers that share one, only one writes. Nor does it replace a file that is in use: one that
// a process on a receiver's host has open for writing, or that is written to during the transfer. That is an error
// unless the file is the same already, or is some process's stdout or stderr, and so no input.
#pragma once

#include <optional>

#include "launcher/files/file_facts.h"
#include "launcher/files/marks.h"
#include "launcher/files/receiving.h"

namespace rdv::launch {

class StageWriter {
public:
    StageWriter(std::vector<std::filesystem::path> roots, Marks& marks);

    /// Every receiver must have had all folders, while the sender's marks stood, before any gets a file.
    /// Throws std::runtime_error.
    void write(const wire::FileChunk& chunk);
    /// Call it after the last of the folders has been written.
    [[nodiscard]] wire::Wanted wanted() const;
    /// For when all receivers have all files: removes the marks, and gives the last folders their modes and times.
    /// Returns the files that were left alone, because they are output.
    std::vector<std::filesystem::path> finish();

private:
    struct Folder {
        std::filesystem::path path;
        /// Below the root, or the name of the file that is the root.
        std::filesystem::path below;
        std::uint32_t root = 0;
        bool holds_root = false;
        Marks::Claim claim = Marks::Claim::lost;
        std::int64_t claimed_ns = 0;
        /// The sender could not mark its folder, and this one looks like the same.
        bool may_be_source = false;
    };

    void add_folder(const wire::Folder& message);
    [[nodiscard]] bool find_root(Folder& folder, const wire::Folder& message);
    [[nodiscard]] bool find_child(Folder& folder, const wire::Folder& message);
    void claim(Folder& folder);
    [[nodiscard]] bool may_write(Folder& folder);
    void begin(const wire::FilePiece& piece);
    void place(const Folder& folder, const Draft& draft);

    std::vector<std::filesystem::path> roots_;
    Marks& marks_;
    FolderMaker maker_;
    std::vector<Folder> folders_;
    LinkedFiles linked_files_;
    /// It is empty while the pieces of a file arrive that this host does not need.
    std::optional<Draft> draft_;
    std::vector<std::filesystem::path> outputs_;
};

} // namespace rdv::launch
