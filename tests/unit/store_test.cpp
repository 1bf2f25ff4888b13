// One suite for every store. The cases for etcd are hidden, and tests/integration/test_etcd.py runs
// them with RDV_TEST_ETCD naming the members of a cluster.
#include <filesystem>
#include <fstream>
#include <thread>

#include <catch2/catch.hpp>
#include <google/protobuf/text_format.h>

#include "records.pb.h"
#include "server/store/etcd/client.h"
#include "server/store/etcd/election.h"
#include "server/store/file_store.h"
#include "support/system.h"
#include "support/text.h"
#include "tests/unit/world.h"

namespace rdv::store {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Catch::Contains;

/// Where one state lives. Each open() is a server that takes over, as from one that does not answer.
class Home {
public:
    virtual ~Home() = default;
    virtual std::unique_ptr<Store> open() = 0;
    /// The version of the format that the state is marked with.
    virtual int format() = 0;
    virtual void mark_as_format_1() = 0;
};

class FileHome : public Home {
public:
    FileHome() { fs::create_directory(folder); }
    ~FileHome() override { fs::remove_all(folder); }

    std::unique_ptr<Store> open() override {
        auto store = open_file_store({path, [](const std::string&) { return false; }, true});
        store->announce("somewhere");
        return store;
    }

    int format() override { return read_file(path, SIZE_MAX).value().at(format_offset); }
    void mark_as_format_1() override {
        std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(format_offset).put(1);
    }

    static constexpr std::size_t format_offset = 63;
    const fs::path folder = fs::temp_directory_path() / ("rdv-store-" + to_hex(random_bytes(8)));
    const fs::path path = folder / "state";
};

class EtcdHome : public Home {
public:
    EtcdHome() {
        const auto members = environment("RDV_TEST_ETCD").value();
        for (const auto member : split(members, ',')) {
            settings_.endpoints.push_back(parse_address(member).value());
        }
        settings_.prefix = "/suite/" + to_hex(random_bytes(8)) + "/";
    }

    std::unique_ptr<Store> open() override {
        election_.reset();
        election_ = std::make_unique<etcd::Election>(
            settings_, etcd::Election::Candidate{"a test", {}, "keys"}, [](const std::string&) {}, [] {});
        auto store = election_->open_store();
        REQUIRE(store != nullptr);
        return store;
    }

    int format() override {
        const auto range = etcd::everything_under(settings_.prefix + etcd::format_key);
        return std::stoi(etcd::Client(settings_, std::chrono::seconds(10)).read(range).pairs(0).value());
    }
    void mark_as_format_1() override {
        etcd::Transaction transaction;
        etcd::add_put(transaction, settings_.prefix + etcd::format_key, "1");
        etcd::Client(settings_, std::chrono::seconds(10)).commit(transaction);
    }

private:
    etcd::Settings settings_;
    std::unique_ptr<etcd::Election> election_;
};

Records restarted(Home& home, std::unique_ptr<Store>& store) {
    store.reset();
    store = home.open();
    return store->load();
}

/// A running group of two jobs whose seats have not been delivered, and a cancelled one, as release 1 stored them.
Changes state_of_release_1() {
    const std::map<std::string, std::string> texts{
        {"group/0000000000000005", "group_of_format_1 {status {name: 'g' state: RUNNING jobs: 2 id: 5 sealed_ms: 9}}"},
        {"group/0000000000000006", "group_of_format_1 {status {name: 'h' state: FAILED id: 6 ended_ms: 1728000000000 "
                                   "failure: 'it was cancelled by rdv' submissions: '77'}}"},
        {"member/0000000000000005/00000000", "member_of_format_1 {group_id: 5 lease: 1 status {state: RUNNING "
                                             "job {ranks: 1} wired_up_ms: 11 ranks {pid: 42}}}"},
        {"member/0000000000000005/00000001",
         "member_of_format_1 {group_id: 5 lease: 2 status {state: UNREACHABLE client {host: 'b'} job {ranks: 3}}}"},
        {"answer/0000000000000001", R"(answer {number: 1 calls {lease: 2 id: 1} reply: '\062\002\020\001'})"}};
    Changes changes;
    for (const auto& [key, text] : texts) {
        stored::Record record;
        REQUIRE(google::protobuf::TextFormat::ParseFromString(text, &record));
        changes[key] = record.SerializeAsString();
    }
    return changes;
}

void check_takeover_from_release_1(const Records& records) {
    test::World world;
    auto& first = world.client();
    auto& second = world.client();
    second.call("join_group {name: 'g' jobs: 2 job {ranks: 3}}");
    world.disk = records;
    world.crash_and_reconnect();
    CHECK(second.answers.at(1).seat().position() == 1);
    const auto group = world.core->status("g").groups(0);
    CHECK(group.members(0).ranks(0).pid() == 42);
    CHECK(group.members(0).wired_up_ms() == 11);
    CHECK(group.members(1).state() == v1::Member::RUNNING);
    CHECK_THAT(first.ask("join_group {name: 'h' jobs: 1 job {ranks: 1 submission: '77'}}").error().message(),
               Contains("too late") && Contains("(it was cancelled by rdv)"));
    second.exit();
    CHECK_THAT(first.ask("await_group_end {group_id: 5}").error().message(), Contains("b, pid 0) with ranks 1-3"));
}

void store_suite(Home& home) {
    auto store = home.open();
    REQUIRE(store->load().empty());

    SECTION("what is committed is there after a restart") {
        store->commit({{"a", "1"}, {"b", "2"}, {"odd\0key/\xff"s, "\0\xff"s}, {"empty", ""}});
        store->commit({{"a", "3"}, {"b", std::nullopt}, {"never there", std::nullopt}});
        CHECK(restarted(home, store) == Records{{"a", "3"}, {"odd\0key/\xff"s, "\0\xff"s}, {"empty", ""}});
    }
    SECTION("a batch may have thousands of records") {
        Changes changes;
        Records expected;
        for (int i = 0; i < 3000; ++i) {
            changes[std::to_string(i)] = expected[std::to_string(i)] = std::to_string(i * i);
        }
        store->commit(changes);
        CHECK((restarted(home, store) == expected));
    }
    SECTION("a record may be large, then shrink, then go") {
        std::string large;
        for (int i = 0; large.size() < 5'000'000; ++i) {
            large += std::to_string(i);
        }
        store->commit({{"one", large}, {"two", large.substr(7, 600'000)}});
        CHECK((restarted(home, store) == Records{{"one", large}, {"two", large.substr(7, 600'000)}}));
        store->commit({{"one", "small"}, {"two", std::nullopt}});
        CHECK((restarted(home, store) == Records{{"one", "small"}}));
    }
    SECTION("a deposed server stores nothing, and its successor has all that came before") {
        store->commit({{"before", "1"}});
        auto successor = home.open();
        CHECK_THROWS_AS(store->commit({{"after", "2"}}), Deposed);
        CHECK_THROWS_AS(store->check_ownership(), Deposed);
        store.reset();
        CHECK(restarted(home, successor) == Records{{"before", "1"}});
    }
    SECTION("a state of format 1 is migrated once, and whole") {
        store->commit(state_of_release_1());
        store.reset();
        home.mark_as_format_1();
        const auto migrated = restarted(home, store);
        CHECK(home.format() == state_format_version);
        CHECK(restarted(home, store) == migrated);
        check_takeover_from_release_1(migrated);
    }
    SECTION("a retired state is gone") {
        store->commit({{"a", "1"}});
        store->retire();
        CHECK(restarted(home, store).empty());
    }
}

TEST_CASE("the store suite passes on SQLite") {
    FileHome home;
    store_suite(home);
}

TEST_CASE("the store suite passes on etcd", "[.etcd]") {
    EtcdHome home;
    store_suite(home);
}

TEST_CASE("a damaged or newer state file is refused untouched") {
    FileHome home;
    home.open()->commit({{"name", "a value that is easy to find"}});
    auto bytes = read_file(home.path, SIZE_MAX).value();
    std::string complaint = "damaged";
    SECTION("a flipped bit in a value") {
        bytes.at(bytes.find("easy")) ^= 1;
    }
    SECTION("cut short") {
        bytes.resize(bytes.size() / 2);
    }
    SECTION("cut to nothing") {
        bytes.clear();
    }
    SECTION("another file altogether") {
        bytes = "my notes\n";
    }
    SECTION("a newer format") {
        bytes.at(FileHome::format_offset) = state_format_version + 1;
        complaint = "newer rdv-server";
    }
    std::ofstream(home.path, std::ios::binary) << bytes;
    CHECK_THROWS_WITH(home.open()->load(), Contains(complaint));
    CHECK((read_file(home.path, SIZE_MAX) == bytes));
}

TEST_CASE("an erased record is left neither in the state file nor in its journal") {
    FileHome home;
    const auto store = home.open();
    const auto is_on_disk = [&] {
        return std::ranges::any_of(fs::recursive_directory_iterator(home.folder), [](const fs::path& path) {
            return fs::is_regular_file(path) &&
                   read_file(path, SIZE_MAX).value_or("").find("TOKEN=secret") != std::string::npos;
        });
    };
    store->commit({{"plan", std::string(10000, 'x') + "TOKEN=secret"}});
    REQUIRE(is_on_disk());
    store->commit({{"plan", std::nullopt}});
    store->wipe_erased();
    CHECK_FALSE(is_on_disk());
}

TEST_CASE("an empty state file is not damaged if no server has served from it") {
    FileHome home;
    SECTION("the user has made it") {}
    SECTION("a start crashed, after an earlier state had been removed") {
        home.open()->commit({{"a", "1"}});
        fs::remove(home.path);
        static_cast<void>(open_file_store({home.path, [](const std::string&) { return false; }, true}));
    }
    std::ofstream(home.path, std::ios::trunc).close();
    CHECK(home.open()->load().empty());
}

TEST_CASE("of many servers that race for a state, exactly one wins") {
    const FileHome home;
    std::vector<std::unique_ptr<Store>> winners(16);
    std::vector<std::jthread> racers;
    racers.reserve(winners.size());
    for (auto& winner : winners) {
        racers.emplace_back([&] {
            try {
                winner = open_file_store({home.path, [](const std::string&) { return true; }, true});
                winner->announce("somewhere");
            } catch (const InUse&) {
                // It has lost.
            }
        });
    }
    racers.clear();
    CHECK(std::count(winners.begin(), winners.end(), nullptr) == 15);
}

} // namespace
} // namespace rdv::store
