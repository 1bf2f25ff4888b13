// Packing a fence's entries, and unpacking them again.
#include <random>

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "transport/fence_result.h"

namespace rdv {
namespace {

std::string endpoint_of(int host) {
    return fmt::format("transport tcp, version 4, netmask 255.255.0.0, address {:05}, port {:04}", host,
                       host * 7 % 997);
}

v1::FenceResult packed(const std::vector<std::string>& entries) {
    v1::FenceResult result;
    for (const auto& entry : entries) {
        result.add_data(entry);
    }
    pack(result);
    return result;
}

std::vector<std::string> unpacked(const v1::FenceResult& result) {
    std::vector<std::string> entries;
    for_each_entry(result, [&](std::string_view entry) { entries.emplace_back(entry); });
    return entries;
}

std::vector<std::string> endpoints(int hosts) {
    std::vector<std::string> entries;
    entries.reserve(static_cast<std::size_t>(hosts));
    for (int host = 0; host < hosts; ++host) {
        entries.push_back(endpoint_of(host));
    }
    return entries;
}

TEST_CASE("entries that are alike go as a model and columns, and others as they are") {
    auto entries = endpoints(5000);
    entries.back() += " and more";
    const auto result = packed(entries);
    REQUIRE(result.blocks_size() == 3);
    CHECK_FALSE(result.blocks(0).model().empty());
    CHECK(result.blocks(2).model().empty());
    CHECK(unpacked(result) == entries);
}

TEST_CASE("entries come back whole, however much they differ") {
    const auto size = GENERATE(std::size_t{0}, 1, 3, 700, 200'000);
    const auto changes = GENERATE(0, 1, 50);
    const auto count = size > 1000 ? 3U : 3000U;
    std::mt19937 chance(static_cast<unsigned>(size));
    std::vector entries(count, std::string(size, '\xff'));
    for (auto& entry : entries) {
        for (int change = 0; size > 0 && change < changes; ++change) {
            entry[chance() % (size / 4 + 1)] = static_cast<char>(chance());
        }
    }
    const auto result = packed(entries);
    CHECK(result.blocks_size() > 0);
    CHECK((unpacked(result) == entries));
}

TEST_CASE("a damaged block is refused") {
    auto result = packed(endpoints(100));
    auto& block = *result.mutable_blocks(0);
    SECTION("an offset past the model") {
        block.set_varying(0, static_cast<std::uint32_t>(block.model().size()));
    }
    SECTION("more entries than the columns have") {
        block.set_count(block.count() + 1);
    }
    SECTION("columns without their model") {
        block.clear_model();
    }
    SECTION("a frame that is cut short") {
        block.mutable_frame()->pop_back();
    }
    CHECK_THROWS_WITH(unpacked(result), Catch::Contains("damaged"));
}

} // namespace
} // namespace rdv
