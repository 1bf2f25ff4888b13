// An environment as a value.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace rdv {

using Variables = std::map<std::string, std::string>;

/// Reads a null-terminated array of NAME=VALUE, such as `environ`.
[[nodiscard]] Variables parse_variables(const char* const* entries);
/// Reads NAME=VALUE with a NUL after each.
[[nodiscard]] Variables parse_variables(std::string_view entries);

} // namespace rdv
