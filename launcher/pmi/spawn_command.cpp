#include "launcher/pmi/spawn_command.h"

#include <utility>

#include <fmt/core.h>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv::launch::pmi {
namespace {

std::uint32_t ranks_in(std::string_view text) {
    return static_cast<std::uint32_t>(std::clamp<std::int64_t>(parse_integer(trim(text)).value_or(0), 0, UINT32_MAX));
}

void set_info(wire::SpawnRequest::App& app, const std::string& key, const std::string& value) {
    if (key == "host" || key == "hosts") {
        app.set_hosts(value);
    } else if (key == "wdir") {
        app.set_folder(value);
    } else if (key == "path") {
        app.set_path(value);
    }
}

} // namespace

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
    app.set_ranks(ranks_in(fields_["nprocs"]));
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
        set_info(app, *key, fields_[fmt::format("info_val_{}", number)]);
    }
}

wire::SpawnRequest spawn_request_in(const Pmi2Message& message) {
    wire::SpawnRequest request;
    request.mutable_contact()->set_way(wire::Contact::PMI);
    wire::SpawnRequest::App* app = nullptr;
    // The fields come in order, each value after its key, so their numbers and counts add nothing.
    std::string key;
    for (const auto& [numbered, value] : message.fields()) {
        const auto field = numbered.substr(0, numbered.find_first_of("0123456789"));
        if (field == "ppkey" || field == "infokey") {
            key = value;
        } else if (field == "ppval") {
            auto& entry = *request.mutable_contact()->add_keys();
            entry.set_name(key);
            entry.set_value(value);
        } else if (field == "subcmd") {
            app = request.add_apps();
            app->add_words(value);
        } else if (app != nullptr && field == "argv") {
            app->add_words(value);
        } else if (app != nullptr && field == "maxprocs") {
            app->set_ranks(ranks_in(value));
        } else if (app != nullptr && field == "infoval") {
            set_info(*app, key, value);
        }
    }
    return request;
}

} // namespace rdv::launch::pmi
