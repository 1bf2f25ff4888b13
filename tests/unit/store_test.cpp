// One suite for every store. The cases for etcd are hidden, and tests/integration/test_etcd.py runs
// them with RDV_TEST_ETCD naming the members of a cluster.
#include <filesystem>
#include <fstream>
#include <thread>

#include <catch2/catch.hpp>

#include "server/store/etcd/election.h"
#include "server/store/file_store.h"
#include "support/system.h"
#include "support/text.h"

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

private:
    etcd::Settings settings_;
    std::unique_ptr<etcd::Election> election_;
};

Records restarted(Home& home, std::unique_ptr<Store>& store) {
    store.reset();
    store = home.open();
    return store->load();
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
        CHECK_THROWS_AS(store->check_standing(), Deposed);
        store.reset();
        CHECK(restarted(home, successor) == Records{{"before", "1"}});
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
    SECTION("another file altogether") {
        bytes = "my notes\n";
    }
    SECTION("a newer format") {
        bytes.at(63) = state_format_version + 1;
        complaint = "newer rdv-server";
    }
    std::ofstream(home.path, std::ios::binary) << bytes;
    CHECK_THROWS_WITH(home.open()->load(), Contains(complaint));
    CHECK((read_file(home.path, SIZE_MAX) == bytes));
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
