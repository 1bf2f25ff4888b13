#include "launcher/pmi/pmi2_wire.h"

#include <algorithm>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::launch::pmi {
namespace {

void append_field(std::string& body, std::string_view key, std::string_view value) {
    body.append(key) += '=';
    for (const char letter : value) {
        body.append(letter == ';' ? 2 : 1, letter);
    }
    body += ';';
}

} // namespace

std::optional<std::size_t> Pmi2Message::body_bytes(std::string_view header) {
    const auto length = parse_integer(trim(header));
    return length && *length > 0 ? std::optional(static_cast<std::size_t>(*length)) : std::nullopt;
}

std::optional<Pmi2Message> Pmi2Message::parse(std::string_view body) {
    Pmi2Message message;
    while (!body.empty()) {
        const auto equals = body.find_first_of("=;");
        if (equals == std::string_view::npos || body[equals] != '=') {
            return std::nullopt;
        }
        auto& value = message.fields_.emplace_back(body.substr(0, equals), "").second;
        body.remove_prefix(equals + 1);
        while (!body.starts_with(';') || body.starts_with(";;")) {
            if (body.empty()) {
                return std::nullopt;
            }
            value += body.front();
            body.remove_prefix(body.front() == ';' ? 2 : 1);
        }
        body.remove_prefix(1);
    }
    return message;
}

std::string Pmi2Message::operator[](std::string_view key) const {
    const auto found = std::ranges::find(fields_, key, &Fields::value_type::first);
    return found == fields_.end() ? "" : found->second;
}

std::string Pmi2Message::answer(Fields fields) const {
    fields.emplace_back("rc", "0");
    return response(fields);
}

std::string Pmi2Message::refusal(std::string_view why) const {
    return response({{"rc", "1"}, {"errmsg", std::string(why)}});
}

std::string Pmi2Message::finding(const std::optional<std::string>& value) const {
    return value ? answer({{"found", "TRUE"}, {"value", *value}}) : answer({{"found", "FALSE"}});
}

std::string Pmi2Message::response(const Fields& fields) const {
    std::string body;
    append_field(body, "cmd", (*this)["cmd"] + "-response");
    if (const auto thread = (*this)["thrid"]; !thread.empty()) {
        append_field(body, "thrid", thread);
    }
    for (const auto& [key, value] : fields) {
        append_field(body, key, value);
    }
    return fmt::format("{:<{}}{}", body.size(), header_bytes, body);
}

} // namespace rdv::launch::pmi
