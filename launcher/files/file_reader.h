// Reads what `--stage` or `--collect` names into chunks of bounded size: first the folders, then what is in them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "files.pb.h"
#include "launcher/files/file_facts.h"
#include "launcher/files/marks.h"
#include "support/system.h"

namespace rdv::launch {

struct Selection {
    /// A link is followed here. Links below it are copied as links.
    std::filesystem::path root;
    /// One shell pattern for each level below the root, which is then a folder and need not exist. Everything below the
    /// last of these levels is selected.
    std::vector<std::string> patterns;

    /// For --stage.
    [[nodiscard]] static std::vector<Selection> of_paths(const std::vector<std::filesystem::path>& paths);
    /// For --collect. A root is what comes before its pattern's first wildcard.
    [[nodiscard]] static std::vector<Selection> of_patterns(const std::vector<std::string>& patterns);
};

/// `pattern`, made absolute. The name of `folder` may look like a pattern, and stays a name.
[[nodiscard]] std::string pattern_in(const std::filesystem::path& folder, const std::string& pattern);

/// Throws std::runtime_error if one of these paths to stage is missing, or cannot be read.
void check_stage_paths(const std::vector<std::filesystem::path>& paths);

/// It marks each folder as it lists it. It passes over marks, this process's own output, and what has vanished.
class FileReader {
public:
    /// Throws std::runtime_error, as check_stage_paths does.
    FileReader(std::vector<Selection> selections, Marks& marks);

    /// Do not call it again after it has returned the chunk that is marked `listed`.
    [[nodiscard]] wire::FileChunk next_folders();
    /// For a host that sends nothing: marks all folders, and returns how many files and links they hold.
    std::uint64_t mark_all();

    /// One of these two functions chooses the folders whose files are read.
    void want(const wire::Wanted& wanted);
    /// All but the folders that another host had marked first.
    void want_own();

    /// Returns a chunk of about `bytes`. Do not call it again after it has returned the one that is marked `last`.
    [[nodiscard]] wire::FileChunk next_files(std::size_t bytes);

private:
    struct Folder {
        wire::Folder message;
        /// Below the root.
        std::filesystem::path below;
        std::size_t depth = 0;
        std::uint64_t bytes = 0;
        bool is_own = true;
        bool is_wanted = false;
    };

    void add_root(std::uint32_t root);
    void add_folder(Folder folder, const FileFacts& facts);
    void list(std::uint32_t index);
    void mark(Folder& folder);
    void want(Folder& folder);
    [[nodiscard]] std::filesystem::path path_of(const Folder& folder) const;
    [[nodiscard]] std::vector<std::string> names_in(const Folder& folder, std::error_code& error) const;
    [[nodiscard]] bool takes_files(const Folder& folder) const;

    /// These return whether there is a piece to send.
    bool begin_next_entry();
    bool begin_entry(const std::string& name);
    void read_into(wire::FilePiece& piece, std::size_t bytes);
    void give_up(wire::FilePiece& piece, const std::string& why);

    std::vector<Selection> selections_;
    Marks& marks_;
    std::vector<Folder> folders_;
    std::uint32_t listed_ = 0;
    std::uint64_t matches_ = 0;
    std::uint64_t total_bytes_ = 0;

    /// The folders whose reading has begun, and what is left of the last of them.
    std::uint32_t begun_ = 0;
    std::vector<std::string> names_;
    /// The entry that is being read, without a file's data.
    wire::FilePiece current_;
    std::filesystem::path path_;
    Descriptor file_;
    std::uint64_t file_bytes_ = 0;
    std::uint32_t checksum_ = 0;
};

} // namespace rdv::launch
