// Reads the files and folders that `--stage` names into chunks of bounded size.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "files.pb.h"
#include "support/system.h"

namespace rdv::launch {

/// A link that is named is followed; links below a folder are copied as links. Throws std::runtime_error.
class StageReader {
public:
    explicit StageReader(std::vector<std::filesystem::path> roots);

    /// About `bytes` long. Not after the chunk that is marked last.
    [[nodiscard]] wire::StageChunk next(std::size_t bytes);

private:
    std::optional<std::filesystem::path> next_path();
    void open(const std::filesystem::path& path);
    void read_into(wire::StagePiece& piece, std::size_t bytes);

    std::vector<std::filesystem::path> roots_;
    std::size_t next_root_ = 0;
    std::filesystem::recursive_directory_iterator walk_;
    std::uint64_t total_bytes_ = 0;

    /// The entry that is being read, without its data.
    wire::StagePiece current_;
    std::filesystem::path path_;
    Descriptor file_;
    std::uint64_t file_bytes_ = 0;
    std::uint32_t checksum_ = 0;
};

} // namespace rdv::launch
