#include "support/fields.h"

#include <cstring>

#include <endian.h>

namespace rdv {

FieldWriter& FieldWriter::text(std::string_view field) {
    number(field.size());
    bytes_ += field;
    return *this;
}

FieldWriter& FieldWriter::number(std::uint64_t field) {
    field = htole64(field);
    bytes_.append(sizeof field, '\0');
    std::memcpy(&bytes_[bytes_.size() - sizeof field], &field, sizeof field);
    return *this;
}

FieldWriter& FieldWriter::numbers(const std::vector<std::uint64_t>& fields) {
    number(fields.size());
    for (const auto field : fields) {
        number(field);
    }
    return *this;
}

std::string FieldReader::text() {
    return std::string(take(number()));
}

std::uint64_t FieldReader::number() {
    std::uint64_t field = 0;
    std::memcpy(&field, take(sizeof field).data(), sizeof field);
    return le64toh(field);
}

std::vector<std::uint64_t> FieldReader::numbers() {
    std::vector<std::uint64_t> fields;
    for (auto count = number(); count > 0; --count) {
        fields.push_back(number());
    }
    return fields;
}

std::string_view FieldReader::take(std::uint64_t count) {
    if (count > rest_.size()) {
        throw UnreadableFields();
    }
    const auto taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
}

} // namespace rdv
