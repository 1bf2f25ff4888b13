// Packs several strings and numbers into one string of bytes, for code that cannot link protobuf.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace rdv {

class FieldWriter {
public:
    FieldWriter& text(std::string_view field);
    FieldWriter& number(std::uint64_t field);
    FieldWriter& numbers(const std::vector<std::uint64_t>& fields);
    [[nodiscard]] const std::string& bytes() const { return bytes_; }

private:
    std::string bytes_;
};

class UnreadableFields : public std::runtime_error {
public:
    UnreadableFields() : std::runtime_error("a peer sent a message that is cut short") {}
};

/// Throws UnreadableFields if the bytes run out. They must outlive the reader.
class FieldReader {
public:
    explicit FieldReader(std::string_view bytes) : rest_(bytes) {}
    std::string text();
    std::uint64_t number();
    std::vector<std::uint64_t> numbers();
    [[nodiscard]] bool done() const { return rest_.empty(); }

private:
    std::string_view take(std::uint64_t count);

    std::string_view rest_;
};

} // namespace rdv
