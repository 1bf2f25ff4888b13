#include "launcher/pmi/spawn_command.h"

#include <utility>

#include <fmt/core.h>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv::launch::pmi {

bool SpawnReader::takes(std::string_view line) const {
    return in_block_ || trim(line) == "mcmd=spawn";
}

std::optional<wire::SpawnRequest> SpawnReader::add(std::string_view line) {
    in_block_ = trim(line) != "endcmd";
    bytes_ += line.size() + 1;
    is_garbled_ = is_garbled_ || bytes_ > limits::value_bytes;
    if (in_block_) {
        const auto equals = line.find('=');
        const auto key = trim(line.substr(0, equals));
        if (equals == std::string_view::npos) {
            // The protocol cannot carry an argument with a newline.
            is_garbled_ = is_garbled_ || !key.empty();
        } else if (!is_garbled_ || key == "totspawns" || key == "spawnssofar") {
            fields_[std::string(key)] = line.substr(equals + 1);
        }
        return std::nullopt;
    }
    const bool is_last = trim(fields_["spawnssofar"]) == trim(fields_["totspawns"]);
    if (!is_garbled_) {
        end_block();
    }
    fields_.clear();
    if (!is_last) {
        return std::nullopt;
    }
    auto request = is_garbled_ ? wire::SpawnRequest{} : std::move(request_);
    request.mutable_contact()->set_way(wire::Contact::PMI);
    *this = {};
    return request;
}

void SpawnReader::end_block() {
    // Lists are numbered without gaps, so their counts need not be trusted.
    const auto numbered = [this](std::string_view stem, int number) -> const std::string* {
        const auto found = fields_.find(fmt::format("{}{}", stem, number));
        return found == fields_.end() ? nullptr : &found->second;
    };
    auto& app = *request_.add_apps();
    const auto ranks = parse_integer(trim(fields_["nprocs"])).value_or(0);
    app.set_ranks(static_cast<std::uint32_t>(std::clamp<std::int64_t>(ranks, 0, UINT32_MAX)));
    app.add_words(fields_["execname"]);
    for (int number = numbered("arg", 0) != nullptr ? 0 : 1; const auto* word = numbered("arg", number); ++number) {
        app.add_words(*word);
    }
    for (int number = 0; const auto* key = numbered("preput_key_", number); ++number) {
        auto& entry = *request_.mutable_contact()->add_keys();
        entry.set_name(*key);
        entry.set_value(fields_[fmt::format("preput_val_{}", number)]);
    }
    for (int number = 0; const auto* key = numbered("info_key_", number); ++number) {
        const auto& value = fields_[fmt::format("info_val_{}", number)];
        if (*key == "host" || *key == "hosts") {
            app.set_hosts(value);
        } else if (*key == "wdir") {
            app.set_folder(value);
        } else if (*key == "path") {
            app.set_path(value);
        }
    }
}

} // namespace rdv::launch::pmi
