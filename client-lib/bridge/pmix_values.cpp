#include "client-lib/bridge/pmix_values.h"

#include <cstring>

#include "support/fields.h"

namespace rdv::bridge {
namespace {

constexpr std::size_t scalar_bytes = 8;

void* allocate(std::size_t bytes) {
    void* memory = std::calloc(1, bytes);
    if (memory == nullptr) {
        throw std::bad_alloc();
    }
    return memory;
}

pmix_value_t make_value(pmix_data_type_t type, const std::string& content) {
    pmix_value_t value{};
    value.type = type;
    if (type != PMIX_STRING && type != PMIX_BYTE_OBJECT) {
        std::memcpy(&value.data, content.data(), std::min(content.size(), scalar_bytes));
        return value;
    }
    auto* copy = static_cast<char*>(allocate(content.size() + 1));
    content.copy(copy, content.size());
    if (type == PMIX_STRING) {
        value.data.string = copy;
    } else {
        value.data.bo = {copy, content.size()};
    }
    return value;
}

} // namespace

std::optional<std::string> to_bytes(const pmix_value_t& value) {
    std::string_view content;
    if (value.type == PMIX_STRING) {
        content = value.data.string != nullptr ? value.data.string : "";
    } else if (value.type == PMIX_BYTE_OBJECT) {
        content = {value.data.bo.bytes, value.data.bo.size};
    } else if (value.type <= PMIX_DOUBLE) {
        content = {reinterpret_cast<const char*>(&value.data), scalar_bytes};
    } else {
        return std::nullopt;
    }
    return FieldWriter().number(value.type).text(content).bytes();
}

pmix_value_t to_value(std::string_view bytes) {
    FieldReader fields(bytes);
    const auto type = static_cast<pmix_data_type_t>(fields.number());
    return make_value(type, fields.text());
}

std::string string_bytes(const std::string& text) {
    return FieldWriter().number(PMIX_STRING).text(text).bytes();
}

std::string number_bytes(std::uint32_t number) {
    return FieldWriter().number(PMIX_UINT32).text({reinterpret_cast<const char*>(&number), sizeof number}).bytes();
}

std::string content_of(std::string_view bytes) {
    FieldReader fields(bytes);
    fields.number();
    return fields.text();
}

pmix_value_t* to_new_value(std::string_view bytes) {
    return new (allocate(sizeof(pmix_value_t))) pmix_value_t(to_value(bytes));
}

} // namespace rdv::bridge
