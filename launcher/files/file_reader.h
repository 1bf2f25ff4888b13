// Reads what `--stage` or `--collect` names into chunks of bounded size: first the folders, then what is in them.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "files.pb.h"
#include "launcher/files/file_facts.h"
#include "launcher/files/marks.h"
#include "support/system.h"

namespace rdv::launch {

struct Selection {
    /// A link is followed here, and where a pattern goes through it or names it without a wildcard. Other links are
    /// copied as links.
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
        /// Equal for two folders that the same receivers want.
        std::size_t audience = 0;
    };

    void add_root(std::uint32_t root);
    void add_folder(Folder folder, const FileFacts& facts);
    void list(std::uint32_t index);
    void mark(Folder& folder);
    void want(Folder& folder);
    [[nodiscard]] std::filesystem::path path_of(const Folder& folder) const;
    [[nodiscard]] std::vector<std::string> names_in(const Folder& folder, std::error_code& error) const;
    [[nodiscard]] std::optional<FileFacts> facts_of_entry(const Folder& folder, const std::string& name) const;
    [[nodiscard]] bool takes_files(const Folder& folder) const;

    /// These return whether there is a piece to send.
    bool begin_next_entry();
    bool begin_entry(const std::string& name);
    void read_into(wire::FilePiece& piece, std::size_t bytes);
    /// Passes over a hole, and returns where the data after it ends.
    std::uint64_t seek_data();
    void give_up(wire::FilePiece& piece, const std::string& why,
                 wire::FilePiece::Kind kind = wire::FilePiece::UNREADABLE);
    /// The same for all names of the file that is being read, as far as they go to the same receivers.
    [[nodiscard]] std::array<std::uint64_t, 3> identity() const;

    std::vector<Selection> selections_;
    Marks& marks_;
    std::vector<Folder> folders_;
    std::uint32_t listed_ = 0;
    std::uint64_t matches_ = 0;
    std::uint64_t total_bytes_ = 0;
    std::size_t receivers_ = 0;
    /// The link numbers of the files with several names that have been sent whole.
    std::map<std::array<std::uint64_t, 3>, std::uint64_t> link_numbers_;

    /// The folders whose reading has begun, and what is left of the last of them.
    std::uint32_t begun_ = 0;
    std::vector<std::string> names_;
    /// The entry that is being read, without a file's data.
    wire::FilePiece current_;
    std::filesystem::path path_;
    Descriptor file_;
    FileFacts facts_;
    std::uint32_t checksum_ = 0;
};

} // namespace rdv::launch
