#include "server/front/hydra_protocol.h"

#include <cstring>
#include <stdexcept>
#include <vector>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::server {
namespace {

constexpr int most_strings = 3;
/// PMI-1 allows no longer value.
constexpr int longest_string = 1024;

std::optional<int> take_int(std::string_view& bytes, int most, const char* what) {
    int value = 0;
    if (bytes.size() < sizeof value) {
        return std::nullopt;
    }
    std::memcpy(&value, bytes.data(), sizeof value);
    bytes.remove_prefix(sizeof value);
    if (value < 1 || value > most) {
        throw std::runtime_error(fmt::format("{} is {}; the limit is {}", what, value, most));
    }
    return value;
}

} // namespace

std::optional<HydraRequest> parse_hydra_request(std::string_view bytes) {
    const auto count = take_int(bytes, most_strings, "the number of strings");
    if (!count) {
        return std::nullopt;
    }
    std::vector<std::string> words;
    for (int i = 0; i < *count; ++i) {
        const auto length = take_int(bytes, longest_string, "the length of a string");
        if (!length || bytes.size() < static_cast<std::size_t>(*length)) {
            return std::nullopt;
        }
        const auto word = bytes.substr(0, static_cast<std::size_t>(*length));
        words.emplace_back(word.substr(0, word.find('\0')));
        bytes.remove_prefix(word.size());
    }
    if (words.size() == 3 && words[0] == "PUBLISH") {
        return HydraRequest{HydraRequest::Verb::publish, words[1], words[2]};
    }
    if (words.size() == 2 && (words[0] == "UNPUBLISH" || words[0] == "LOOKUP")) {
        return HydraRequest{words[0] == "LOOKUP" ? HydraRequest::Verb::lookup : HydraRequest::Verb::unpublish,
                            words[1]};
    }
    throw std::runtime_error(
        fmt::format("{} with {} is no request", in_quotes(words[0]), counted(words.size() - 1, "argument")));
}

std::string hydra_answer(std::string_view text) {
    const auto length = static_cast<int>(text.size() + 1);
    std::string bytes(sizeof length, '\0');
    std::memcpy(bytes.data(), &length, sizeof length);
    return bytes.append(text) + '\0';
}

} // namespace rdv::server
