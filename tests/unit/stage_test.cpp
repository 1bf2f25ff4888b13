#include <catch2/catch.hpp>

#include "launcher/files/stage_reader.h"
#include "launcher/files/stage_writer.h"
#include "support/text.h"

using namespace rdv;
using namespace rdv::launch;
using Catch::Contains;
namespace fs = std::filesystem;

namespace {

/// A folder "from" with one file, and a writer for "to".
struct Folders {
    Folders() {
        fs::create_directories(top / "from");
        replace_file(top / "from/file", content);
    }
    Folders(const Folders&) = delete;
    Folders& operator=(const Folders&) = delete;
    ~Folders() {
        std::error_code ignored;
        fs::remove_all(top, ignored);
    }

    [[nodiscard]] wire::StageChunk whole() const { return StageReader({top / "from"}).next(100000); }

    fs::path top = fs::temp_directory_path() / ("rdv-stage-" + to_hex(random_bytes(6)));
    std::string content = std::string(1000, 'x') + "end";
    StageWriter writer{{top / "to/"}, ".draft"};
};

} // namespace

TEST_CASE_METHOD(Folders, "a staged file comes in bounded chunks, and appears only when it is whole") {
    StageReader reader({top / "from/"});
    writer.write(reader.next(300));
    CHECK_FALSE(fs::exists(top / "to/file"));
    for (wire::StageChunk chunk; !chunk.last(); writer.write(chunk)) {
        chunk = reader.next(300);
        CHECK(chunk.ByteSizeLong() < 400);
    }
    CHECK(read_file(top / "to/file", 2000) == content);
    CHECK(fs::last_write_time(top / "to/file") == fs::last_write_time(top / "from/file"));
}

TEST_CASE_METHOD(Folders, "a damaged staged file does not replace the old one") {
    fs::create_directory(top / "to");
    replace_file(top / "to/file", "old");
    auto chunk = whole();
    chunk.mutable_pieces(1)->mutable_data()->front() = 'y';
    CHECK_THROWS_WITH(writer.write(chunk), Contains("checksum"));
    CHECK(read_file(top / "to/file", 2000) == "old");
}

TEST_CASE_METHOD(Folders, "staging never writes outside its target") {
    fs::create_directories(top / "outside");
    fs::create_directories(top / "to");
    fs::create_directory_symlink(top / "outside", top / "to/link");
    auto chunk = whole();
    for (const auto& path : {fs::path("../outside/file"), fs::path("link/file"), top / "outside/file"}) {
        chunk.mutable_pieces(1)->set_path(path.string());
        CHECK_THROWS(writer.write(chunk));
    }
    CHECK(fs::is_empty(top / "outside"));
}

TEST_CASE_METHOD(Folders, "staging replaces a link instead of writing through it") {
    fs::create_directories(top / "to");
    replace_file(top / "precious", "old");
    fs::create_symlink(top / "precious", top / "to/file");
    writer.write(whole());
    CHECK(read_file(top / "precious", 2000) == "old");
    CHECK(read_file(top / "to/file", 2000) == content);
}

TEST_CASE_METHOD(Folders, "staging leaves the source alone on a shared file system") {
    fs::create_hard_link(top / "from/file", top / "twin");
    StageWriter({top / "from"}, ".draft").write(whole());
    CHECK(fs::equivalent(top / "from/file", top / "twin"));
}
