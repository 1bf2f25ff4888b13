// PMIx values as bytes that can travel between jobs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <pmix_common.h>

namespace rdv::bridge {

/// Nothing for the structured types, which Open MPI does not send to other jobs.
[[nodiscard]] std::optional<std::string> to_bytes(const pmix_value_t& value);
[[nodiscard]] std::string string_bytes(const std::string& text);
[[nodiscard]] std::string number_bytes(std::uint32_t number);
/// The characters of a string, or the bytes of a byte object.
[[nodiscard]] std::string content_of(std::string_view bytes);

/// These two use malloc, since the callers of PMIx release values with free.
[[nodiscard]] pmix_value_t to_value(std::string_view bytes);
[[nodiscard]] pmix_value_t* to_new_value(std::string_view bytes);

} // namespace rdv::bridge
