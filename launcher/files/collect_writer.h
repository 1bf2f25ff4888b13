// Writes the files that several hosts return for `--collect`, and loses none of them, nor any that was here before.
//
// A file is new if it was written since the step's ranks started. When a file meets a different one of its name:
// - a new one takes the place of an old one, which is kept as NAME.~1~;
// - an old one, such as a staged input that its host never changed, gives way to a new one;
// - any other two are in conflict, and the later is kept as NAME.from-HOST.
#pragma once

#include <map>
#include <optional>

#include "launcher/files/file_reader.h"
#include "launcher/files/receiving.h"

namespace rdv::launch {

class CollectWriter {
public:
    /// `started_ns` is from file_clock_ns().
    CollectWriter(std::vector<Selection> selections, Marks& marks, std::int64_t started_ns);

    /// The chunks of different sources may alternate. Throws std::runtime_error.
    void write(std::uint32_t source, const wire::FileChunk& chunk);
    /// Removes the marks, and gives the last folders their modes.
    void finish();

    /// The files and links that have come, and their size.
    [[nodiscard]] std::uint64_t files() const { return files_; }
    [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
    /// What the user has to be told about old files.
    [[nodiscard]] std::vector<std::string> notes() const;
    [[nodiscard]] std::optional<std::string> conflict() const;

private:
    struct Folder {
        wire::Folder message;
        std::filesystem::path path;
        bool is_made = false;
    };
    struct Source {
        std::string host;
        std::int64_t started_ns = 0;
        std::vector<Folder> folders;
        std::optional<Draft> draft;
    };
    struct Origin {
        std::string host;
        bool is_new = false;
    };
    /// Counts the cases of one kind, and keeps the description of the first.
    struct Tally {
        std::string first;
        std::uint64_t count = 0;

        void add(std::string text);
        [[nodiscard]] std::string text() const;
    };

    void add_folder(Source& source, const wire::Folder& message);
    void make(Source& source, std::size_t index);
    void begin(Source& source, std::uint32_t number, const wire::FilePiece& piece);
    void place(const Draft& draft, const Origin& origin);

    std::vector<Selection> selections_;
    Marks& marks_;
    std::int64_t started_ns_;
    FolderMaker maker_;
    std::map<std::uint32_t, Source> sources_;
    std::map<std::string, Origin> origins_;
    std::uint64_t files_ = 0;
    std::uint64_t bytes_ = 0;
    Tally replaced_;
    Tally outdated_;
    Tally conflicts_;
};

} // namespace rdv::launch
