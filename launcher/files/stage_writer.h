// Writes staged files below the receiver's own `--stage` paths, and nowhere else: it follows no link
// below them. A file takes its place only when it is whole and its checksum is right.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "files.pb.h"
#include "support/system.h"

namespace rdv::launch {

class StageWriter {
public:
    /// `draft_name` is a file name that no other process uses.
    StageWriter(std::vector<std::filesystem::path> roots, std::string draft_name);

    /// Where an unfinished file may be left; the caller removes it.
    [[nodiscard]] std::vector<std::filesystem::path> draft_paths() const;

    /// Throws std::runtime_error.
    void write(const wire::StageChunk& chunk);

private:
    /// Where an entry goes.
    struct Place {
        Descriptor folder;
        std::string name;
        Descriptor draft_folder;
    };

    void begin(const wire::StagePiece& piece);
    void append(const wire::StagePiece& piece);
    void find_place(const wire::StagePiece& piece);
    void make_folder(const wire::StagePiece& piece) const;
    void put_draft_in_place() const;
    void require(bool succeeded) const;

    std::vector<std::filesystem::path> roots_;
    std::string draft_name_;

    std::filesystem::path path_;
    Place place_;
    /// Not open for a file that is the source itself.
    Descriptor draft_;
    std::uint64_t received_ = 0;
    std::uint32_t checksum_ = 0;
};

} // namespace rdv::launch
