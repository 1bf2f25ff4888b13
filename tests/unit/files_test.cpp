#include <fstream>
#include <list>

#include <catch2/catch.hpp>
#include <fcntl.h>
#include <unistd.h>

#include "launcher/files/collect_writer.h"
#include "launcher/files/stage_writer.h"
#include "support/text.h"

using namespace rdv;
using namespace rdv::launch;
using Catch::Contains;
namespace fs = std::filesystem;

namespace {

/// A temporary folder, in which sub-folders stand for the hosts' file systems.
struct FileSystems {
    FileSystems() { put("from/file", content); }
    FileSystems(const FileSystems&) = delete;
    FileSystems& operator=(const FileSystems&) = delete;
    ~FileSystems() {
        std::error_code ignored;
        for (const auto& entry : fs::recursive_directory_iterator(top, ignored)) {
            fs::permissions(entry, fs::perms::owner_all, fs::perm_options::add, ignored);
        }
        fs::remove_all(top, ignored);
    }

    /// As of an hour ago, or of an hour ahead.
    void put(const fs::path& path, const std::string& text, int hours = -1) const {
        fs::create_directories((top / path).parent_path());
        replace_file(top / path, text);
        fs::last_write_time(top / path, fs::file_time_type::clock::now() + std::chrono::hours(hours));
    }
    [[nodiscard]] std::string text_of(const fs::path& path) const {
        return read_file(top / path, 2000).value_or("nothing");
    }
    [[nodiscard]] std::vector<std::string> listing(const fs::path& folder) const {
        std::vector<std::string> names;
        for (const auto& entry : fs::recursive_directory_iterator(top / folder)) {
            names.push_back(entry.path().lexically_relative(top / folder));
        }
        std::ranges::sort(names);
        return names;
    }

    fs::path top = fs::temp_directory_path() / ("rdv-files-[*]\\-" + to_hex(random_bytes(6)));
    std::string content = std::string(1000, 'x') + "end";
};

/// One staging, up to the point where the files begin to flow.
struct StagingTrial {
    StagingTrial(const fs::path& from, const std::vector<fs::path>& targets)
        : reader(Selection::of_paths({from}), marks.emplace_back("trial")) {
        for (const auto& target : targets) {
            writers.emplace_back(std::vector{target}, marks.emplace_back("trial"));
        }
        for (wire::FileChunk chunk; !chunk.listed(); write(chunk)) {
            chunk = reader.next_folders();
        }
        for (const auto& writer : writers) {
            reader.want(writer.wanted());
        }
    }

    void write(const wire::FileChunk& chunk) {
        for (auto& writer : writers) {
            writer.write(chunk);
        }
    }
    wire::FileChunk whole() { return reader.next_files(100000); }
    void finish() {
        write(whole());
        marks.front().remove_all();
        for (auto& writer : writers) {
            writer.finish();
        }
    }

    std::list<Marks> marks;
    FileReader reader;
    std::list<StageWriter> writers;
};

struct Collecting : FileSystems {
    /// Each of `hosts` is a folder, and "here" is the receiver's.
    void collect(const std::string& pattern, const std::vector<std::string>& hosts) {
        const auto selection = [&](const std::string& host) {
            return Selection::of_patterns({pattern_in(top / host, pattern)});
        };
        fs::create_directories(top / "here");
        std::list<Marks> marks;
        FileReader(selection("here"), marks.emplace_back("trial")).mark_all();
        CollectWriter writer(selection("here"), marks.front(), started, has_run_ranks);
        for (std::uint32_t source = 0; source < hosts.size(); ++source) {
            FileReader reader(selection(hosts[source]), marks.emplace_back("trial"));
            const auto send = [&](wire::FileChunk chunk) {
                chunk.set_host(hosts[source]);
                chunk.set_step_started_ns(started.step_ns);
                chunk.set_first_started_ns(started.first_ns);
                chunk.set_is_partial(is_partial);
                writer.write(source, chunk);
                return chunk;
            };
            while (!send(reader.next_folders()).listed()) {
            }
            reader.want_own();
            while (!send(reader.next_files(300)).last()) {
            }
        }
        summary = writer.finish();
    }

    /// What was written until now is from before the run.
    void start() {
        restart();
        started.first_ns = started.step_ns;
    }

    /// What is written from now on belongs to a new attempt.
    void restart() { started.step_ns = await_file_clock_tick(); }

    StartTimes started{file_clock_ns(), file_clock_ns()};
    bool has_run_ranks = true;
    bool is_partial = false;
    CollectWriter::Summary summary;
};

using Listing = std::vector<std::string>;

} // namespace

TEST_CASE_METHOD(FileSystems, "staging: a file comes in bounded chunks, and appears only when it is whole") {
    StagingTrial trial(top / "from/", {top / "to/"});
    trial.write(trial.reader.next_files(300));
    CHECK_FALSE(fs::exists(top / "to/file"));
    for (wire::FileChunk chunk; !chunk.last(); trial.write(chunk)) {
        chunk = trial.reader.next_files(300);
        CHECK(chunk.ByteSizeLong() < 400);
    }
    trial.finish();
    CHECK(text_of("to/file") == content);
    CHECK(fs::last_write_time(top / "to/file") == fs::last_write_time(top / "from/file"));
    CHECK(listing("") == Listing{"from", "from/file", "to", "to/file"});
}

TEST_CASE_METHOD(FileSystems, "staging: a damaged file does not replace the old one") {
    put("to/file", "old");
    StagingTrial trial(top / "from", {top / "to"});
    auto chunk = trial.whole();
    chunk.mutable_pieces(0)->mutable_data()->front() = 'y';
    CHECK_THROWS_WITH(trial.write(chunk), Contains("checksum"));
    CHECK(text_of("to/file") == "old");
}

TEST_CASE_METHOD(FileSystems, "staging never writes outside its target") {
    fs::create_directories(top / "outside");
    fs::create_directories(top / "to");
    fs::create_directory_symlink(top / "outside", top / "to/link");
    StagingTrial trial(top / "from", {top / "to"});
    auto chunk = trial.whole();
    for (const auto& path : {fs::path("../outside/file"), fs::path("link/file"), top / "outside/file"}) {
        chunk.mutable_pieces(0)->set_name(path.string());
        CHECK_THROWS(trial.write(chunk));
    }
    trial.finish();
    put("other/link/file", "new");
    CHECK_THROWS_WITH(StagingTrial(top / "other", {top / "to"}), Contains("link"));
    CHECK(fs::is_empty(top / "outside"));
}

TEST_CASE_METHOD(FileSystems, "staging replaces a link instead of writing through it") {
    put("to/precious", "old");
    fs::create_symlink(top / "to/precious", top / "to/file");
    StagingTrial(top / "from", {top / "to"}).finish();
    CHECK(text_of("to/precious") == "old");
    CHECK(text_of("to/file") == content);
}

TEST_CASE_METHOD(FileSystems, "staging leaves a shared folder alone, whatever changes in it after it was read") {
    put("from/sub/deleted", "old");
    put("from/replaced", "old");
    put("from/grown", "old");
    StagingTrial trial(top / "from", {top / "from", top / "to"});
    const auto chunk = trial.whole();
    fs::remove_all(top / "from/sub");
    put("from/replaced", "new");
    std::ofstream(top / "from/grown", std::ios::app) << " and new";
    trial.write(chunk);
    trial.finish();
    CHECK(listing("from") == Listing{"file", "grown", "replaced"});
    CHECK(text_of("from/replaced") == "new");
    CHECK(text_of("from/grown") == "old and new");
    CHECK(text_of("to/sub/deleted") == "old");
}

TEST_CASE_METHOD(FileSystems, "staging reads nothing that no receiver needs") {
    REQUIRE(::mkfifo((top / "from/pipe").c_str(), 0600) == 0);
    CHECK(StagingTrial(top / "from", {top / "from"}).whole().pieces().empty());
    CHECK(StagingTrial(top / "from/file", {top / "from/file"}).whole().pieces().empty());
    CHECK_THROWS_WITH(StagingTrial(top / "from", {top / "to"}).finish(), Contains("pipe\" is not a file"));
}

TEST_CASE_METHOD(FileSystems, "staging a single file may rename it, and sees through a link to the source") {
    fs::create_symlink(top / "from/file", top / "link");
    StagingTrial(top / "from/file", {top / "from/copy", top / "link"}).finish();
    CHECK(text_of("from/copy") == content);
    CHECK(fs::is_symlink(top / "link"));
}

TEST_CASE_METHOD(FileSystems, "staging: of receivers that share a folder only one writes") {
    put("from/sub/file", "deep");
    StagingTrial trial(top / "from", {top / "to", top / "to"});
    const auto chunk = trial.whole();
    trial.writers.front().write(chunk);
    put("to/file", "a result");
    trial.writers.back().write(chunk);
    CHECK(text_of("to/file") == "a result");
    CHECK(text_of("to/sub/file") == "deep");
}

TEST_CASE_METHOD(FileSystems, "staging fails rather than leave an old file, if that is in use and differs") {
    const bool differs = GENERATE(true, false);
    put("to/file", differs ? "live" : content);
    std::ofstream held_open;
    const bool is_open = GENERATE(true, false);
    if (is_open) {
        held_open.open(top / "to/file", std::ios::app);
    }
    StagingTrial trial(top / "from", {top / "to"});
    if (!is_open) {
        (void)await_file_clock_tick();
        put("to/file", differs ? "live" : content, 1);
    }
    if (differs) {
        CHECK_THROWS_WITH(trial.finish(), Contains("cannot replace") && Contains("to/file"));
        CHECK(text_of("to/file") == "live");
    } else {
        CHECK_NOTHROW(trial.finish());
    }
}

TEST_CASE_METHOD(FileSystems, "staging replaces a file that is only read") {
    put("to/file", "old");
    const std::ifstream input(top / "to/file");
    StagingTrial(top / "from", {top / "to"}).finish();
    CHECK(text_of("to/file") == content);
}

TEST_CASE_METHOD(FileSystems, "staging keeps holes, hard links, and the times of files, links and folders") {
    constexpr std::uintmax_t size = 1U << 30U;
    put("from/sub/sparse", "start");
    fs::resize_file(top / "from/sub/sparse", size);
    fs::create_hard_link(top / "from/file", top / "from/sub/twin");
    fs::create_symlink("../file", top / "from/sub/link");
    const timespec long_ago{-1'000'000, 123'456'789};
    const std::array names{"sub/sparse", "sub/link", "sub"};
    for (const auto* name : names) {
        const std::array times{long_ago, long_ago};
        REQUIRE(::utimensat(AT_FDCWD, (top / "from" / name).c_str(), times.data(), AT_SYMLINK_NOFOLLOW) == 0);
    }
    StagingTrial(top / "from", {top / "to"}).finish();
    const auto sparse = facts_of(top / "to/sub/sparse").value_or(FileFacts{});
    CHECK(sparse.bytes == size);
    CHECK(sparse.stored_bytes < size / 1000);
    CHECK(fs::equivalent(top / "to/file", top / "to/sub/twin"));
    CHECK(fs::hard_link_count(top / "to/file") == 2);
    for (const auto* name : names) {
        CHECK(facts_of(top / "to" / name).value_or(FileFacts{}).modified_ns() == in_nanoseconds(long_ago));
    }
}

TEST_CASE_METHOD(FileSystems, "staging keeps the modes of folders, and fills a read-only one again") {
    put("from/team/file", "a");
    put("from/sealed/file", "b");
    fs::permissions(top / "from/team", fs::perms(02775));
    fs::permissions(top / "from/sealed", fs::perms(0555));
    for (const auto* text : {"first", "second"}) {
        std::ofstream(top / "from/sealed/file") << text;
        StagingTrial(top / "from", {top / "to"}).finish();
        CHECK(fs::status(top / "to/team").permissions() == fs::perms(02775));
        CHECK(fs::status(top / "to/sealed").permissions() == fs::perms(0555));
        CHECK(text_of("to/sealed/file") == text);
        CHECK(listing("to") == listing("from"));
    }
}

TEST_CASE_METHOD(Collecting, "collecting merges the hosts' matches, and makes no folder that leads to none") {
    put("a/part0/1.5/U", content, 1);
    put("a/part0/mesh", "unasked");
    put("b/part1/1.5/U", "u1", 1);
    put("b/part2/mesh", "unasked");
    put("b/part1/.1", "hidden");
    collect("part*/*[0-9]", {"a", "b", "empty"});
    CHECK(listing("here") == Listing{"part0", "part0/1.5", "part0/1.5/U", "part1", "part1/1.5", "part1/1.5/U"});
    CHECK(text_of("here/part0/1.5/U") == content);
    CHECK(summary.notes.empty());
    CHECK(summary.problem.empty());
}

TEST_CASE_METHOD(Collecting, "collecting keeps both of two different files, and calls it a conflict") {
    for (const auto* host : {"a", "b"}) {
        put(fs::path(host) / "out/same", "same", 1);
        put(fs::path(host) / "out/log", host, 1);
    }
    collect("out/", {"a", "b"});
    CHECK_THAT(summary.problem,
               Contains("a and b have different files") && Contains("out/log") && !Contains("likewise"));
    CHECK(listing("here/out") == Listing{"log", "log.from-b", "same"});
    CHECK(text_of("here/out/log") + text_of("here/out/log.from-b") == "ab");
}

TEST_CASE_METHOD(Collecting, "collecting takes a changed input, in any order, and keeps the old one") {
    put("here/input", "old");
    put("a/input", "old");
    start();
    put("b/input", "new", 1);
    collect("input", GENERATE(Listing{"a", "b"}, Listing{"b", "a"}));
    CHECK(listing("here") == Listing{"input", "input.~1~"});
    CHECK(text_of("here/input") + text_of("here/input.~1~") == "newold");
    CHECK_THAT(summary.notes.at(0), Contains("replaced an older file"));
    CHECK(summary.problem.empty());
}

TEST_CASE_METHOD(Collecting, "collecting sends a shared folder once, and the receiver's own never") {
    put("here/out/own", "own", 1);
    put("a/out/file", "a", 1);
    collect("out", {"here", "a", "a"});
    CHECK(summary.files == 1);
    CHECK(listing("here/out") == Listing{"file", "own"});
}

TEST_CASE_METHOD(Collecting, "collecting goes on past a file that is odd, or cannot take its place") {
    put("a/out/blocked/file", "lost", 1);
    put("here/out/blocked", "a file, not a folder");
    put("a/out/result", "kept", 1);
    REQUIRE(::mkfifo((top / "a/out/pipe").c_str(), 0600) == 0);
    collect("out", {"a"});
    CHECK(text_of("here/out/result") == "kept");
    CHECK_THAT(summary.problem, Contains("blocked") && Contains("likewise"));
}

TEST_CASE_METHOD(Collecting, "collecting lets no file of a failed attempt take the place of another") {
    put("here/state", "good");
    start();
    put("a/state", "half", 1);
    put("a/log", "new", 1);
    is_partial = true;
    collect("*", {"a"});
    CHECK(listing("here") == Listing{"log", "state", "state.partial-a"});
    CHECK(text_of("here/state") == "good");
    CHECK(summary.problem.empty());
}

TEST_CASE_METHOD(Collecting, "collecting takes each attempt's checkpoint, and keeps only the one before it") {
    for (const auto* text : {"first", "second", "third"}) {
        restart();
        fs::create_directories(top / "a");
        replace_file(top / "a/state", text);
        collect("state", {"a"});
        CHECK(text_of("here/state") == text);
        CHECK(summary.problem.empty());
    }
    CHECK(listing("here") == Listing{"state", "state.~previous~"});
    CHECK(text_of("here/state.~previous~") == "second");
}

TEST_CASE_METHOD(Collecting, "collecting again brings no older result back over a newer one") {
    has_run_ranks = false;
    put("a/result", "first", -2);
    put("here/result", "second", -1);
    start();
    for (int step = 0; step < 2; ++step) {
        collect("result", {"a"});
        CHECK(listing("here") == Listing{"result", "result.from-a"});
        CHECK(text_of("here/result") == "second");
        CHECK(summary.problem.empty());
    }
}

TEST_CASE_METHOD(Collecting, "collecting takes a failed step's file once a later step has written it again") {
    has_run_ranks = false;
    put("here/result", "old", -2);
    start();
    put("a/result", "new", 1);
    for (const bool fails : {true, false}) {
        is_partial = fails;
        collect("result", {"a"});
        CHECK(text_of("here/result") == "old");
    }
    put("a/result", "new", 2);
    collect("result", {"a"});
    CHECK(text_of("here/result") == "new");
    CHECK(listing("here") == Listing{"result", "result.~1~"});
}

TEST_CASE_METHOD(Collecting, "collecting takes a result that was given an old time, as by cp -p") {
    put("here/result", "stale");
    start();
    put("a/result", "unpacked", -1000);
    collect("result", {"a"});
    CHECK(text_of("here/result") == "unpacked");
}

TEST_CASE_METHOD(Collecting, "collecting takes no input for a result, even if it was staged at the last moment") {
    const auto name = GENERATE("1", "2", "3", "4", "5");
    const auto on = [&](const std::string& host) { return host + "/" + name; };
    put(on("b"), "input", -1000);
    // The kernel gives a file a precise stamp only if its last one has been read.
    REQUIRE(facts_of(top / on("b")));
    put(on("b"), "input", -1000);
    start();
    put(on("a"), "result");
    collect(name, {"a", "b"});
    CHECK(summary.problem.empty());
    CHECK(text_of(on("here")) == "result");
}
