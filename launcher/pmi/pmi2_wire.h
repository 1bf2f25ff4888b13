// PMI-2's messages: six characters that give the length, and then "KEY=VALUE;" for each field.
// A semicolon in a value is doubled.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rdv::launch::pmi {

class Pmi2Message {
public:
    static constexpr std::size_t header_bytes = 6;

    using Fields = std::vector<std::pair<std::string, std::string>>;

    /// The length of the body that follows `header`.
    [[nodiscard]] static std::optional<std::size_t> body_bytes(std::string_view header);
    [[nodiscard]] static std::optional<Pmi2Message> parse(std::string_view body);

    /// The first of that name; empty if there is none.
    [[nodiscard]] std::string operator[](std::string_view key) const;
    [[nodiscard]] const Fields& fields() const { return fields_; }

    // These are whole messages, for the thread that has sent this one.
    [[nodiscard]] std::string answer(Fields fields = {}) const;
    [[nodiscard]] std::string refusal(std::string_view why) const;
    /// For a question whose value may be absent.
    [[nodiscard]] std::string finding(const std::optional<std::string>& value) const;

private:
    [[nodiscard]] std::string response(const Fields& fields) const;

    Fields fields_;
};

} // namespace rdv::launch::pmi
