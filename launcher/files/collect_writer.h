// Writes the files that several hosts return for `--collect`, and loses none of them, nor any that was here before.
// docs/reference/run.md has the rules for a file that meets a different one of its name.
#pragma once

#include <map>
#include <optional>

#include "launcher/files/file_reader.h"
#include "launcher/files/receiving.h"

namespace rdv::launch {

/// What file_clock_ns() gave on one host before the step's ranks started, and before the job's first ranks did.
struct StartTimes {
    std::int64_t step_ns = 0;
    std::int64_t first_ns = 0;
};

class CollectWriter {
public:
    struct Summary {
        /// The files and links that have come, and their size.
        std::uint64_t files = 0;
        std::uint64_t bytes = 0;
        /// For the user, about the files that did not simply take their places.
        std::vector<std::string> notes;
        /// Not empty: why the collection counts as failed.
        std::string problem;
    };

    /// Unless this host `has_run_ranks` of the step, other steps may be bringing their results here too.
    CollectWriter(std::vector<Selection> selections, Marks& marks, StartTimes started, bool has_run_ranks);

    /// The chunks of different sources may alternate. A file that cannot be written stops no other.
    void write(std::uint32_t source, const wire::FileChunk& chunk);
    /// Removes the marks, and gives the last folders their modes and times.
    [[nodiscard]] Summary finish();

private:
    struct Folder {
        wire::Folder message;
        std::filesystem::path path;
        bool is_made = false;
    };
    struct Source {
        std::string host;
        StartTimes started;
        bool is_partial = false;
        std::vector<Folder> folders;
        LinkedFiles linked_files;
        std::optional<Draft> draft;
    };
    /// When a file was last written, by its own host's clock.
    enum class Age { before_the_job, in_an_earlier_step, in_this_step };
    struct Version {
        std::string host;
        Age age = Age::before_the_job;
        std::int64_t modified_ns = 0;
        bool was_here = false;
    };
    /// Counts the cases of one kind, and keeps the description of the first.
    struct Tally {
        std::string first;
        std::uint64_t count = 0;

        void add(std::string text);
        [[nodiscard]] std::string text() const;
    };

    [[nodiscard]] static Age age_of(std::int64_t modified_ns, std::int64_t changed_ns, bool has_links,
                                    const StartTimes& started);
    void add_folder(Source& source, const wire::Folder& message);
    void make(Source& source, std::size_t index);
    void add_piece(Source& source, std::uint32_t number, const wire::FilePiece& piece);
    void place(const Draft& draft, const Source& source, const Version& incoming);
    void replace(const Draft& draft, const Version& incoming, Version& present);
    void set_aside(const Draft& draft, const Version& incoming, const Version& present, Tally& tally);

    std::vector<Selection> selections_;
    Marks& marks_;
    StartTimes started_;
    bool has_run_ranks_;
    FolderMaker maker_;
    std::map<std::uint32_t, Source> sources_;
    /// By path, for the files that have been met.
    std::map<std::string, Version> versions_;
    Summary summary_;
    Tally replaced_;
    Tally outdated_;
    Tally partial_;
    Tally older_;
    Tally changing_;
    Tally conflicts_;
    Tally errors_;
};

} // namespace rdv::launch
