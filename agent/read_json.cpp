#include "agent/read_json.h"

#include <charconv>

#include <nlohmann/json.hpp>

#include "support/text.h"

namespace rdv {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using Json = nlohmann::json;

void require_fit(bool fits, const FieldDescriptor& field) {
    if (!fits) {
        throw std::runtime_error("the value of " + std::string(field.json_name()) + " does not fit its type");
    }
}

/// The mapping allows a number, or its digits as a string.
template <typename Integer> Integer integer_of(const Json& value, const FieldDescriptor& field) {
    require_fit(value.is_string() || value.is_number_integer(), field);
    const auto digits = value.is_string() ? value.get<std::string>() : value.dump();
    Integer number{};
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    require_fit(error == std::errc() && end == digits.data() + digits.size(), field);
    return number;
}

std::string text_of(const Json& value, const FieldDescriptor& field) {
    const auto& text = value.get_ref<const std::string&>();
    auto bytes = field.type() == FieldDescriptor::TYPE_BYTES ? from_base64(text) : text;
    require_fit(bytes.has_value(), field);
    return std::move(bytes).value();
}

void read_fields(const Json& object, Message& message);

/// Sets the field, or adds an element to it.
void read_value(const Json& value, const FieldDescriptor& field, Message& message) {
    const auto& reflection = *message.GetReflection();
    const auto store = [&](auto set, auto add, auto content) {
        (reflection.*(field.is_repeated() ? add : set))(&message, &field, std::move(content));
    };
    switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
        return store(&Reflection::SetBool, &Reflection::AddBool, value.get<bool>());
    case FieldDescriptor::CPPTYPE_UINT32:
        return store(&Reflection::SetUInt32, &Reflection::AddUInt32, integer_of<std::uint32_t>(value, field));
    case FieldDescriptor::CPPTYPE_UINT64:
        return store(&Reflection::SetUInt64, &Reflection::AddUInt64, integer_of<std::uint64_t>(value, field));
    case FieldDescriptor::CPPTYPE_INT64:
        return store(&Reflection::SetInt64, &Reflection::AddInt64, integer_of<std::int64_t>(value, field));
    case FieldDescriptor::CPPTYPE_STRING:
        return field.is_repeated() ? reflection.AddString(&message, &field, text_of(value, field))
                                   : reflection.SetString(&message, &field, text_of(value, field));
    case FieldDescriptor::CPPTYPE_MESSAGE:
        return read_fields(value, field.is_repeated() ? *reflection.AddMessage(&message, &field)
                                                      : *reflection.MutableMessage(&message, &field));
    default:
        require_fit(false, field);
    }
}

void read_fields(const Json& object, Message& message) {
    for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
        const auto* field = message.GetDescriptor()->FindFieldByCamelcaseName(name);
        if (field == nullptr || value.is_null()) {
            continue;
        }
        if (!field->is_repeated()) {
            read_value(value, *field, message);
            continue;
        }
        for (const auto& element : value.get_ref<const Json::array_t&>()) {
            read_value(element, *field, message);
        }
    }
}

} // namespace

void read_json(std::string_view text, Message& message) {
    read_fields(Json::parse(text), message);
}

} // namespace rdv
