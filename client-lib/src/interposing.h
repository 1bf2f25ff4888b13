// For the functions of other libraries that librdvclient defines too, so that the loader prefers its own.
#pragma once

#include <string>

namespace rdv::client {

/// The definition that the code at `caller` would have reached without this library, or null. It stays loaded from
/// now on.
[[nodiscard]] void* next_definition(const std::string& name, const void* caller);

/// Has all code that is loaded now call `function` for `name`, also where the loader has preferred another library.
void rebind(std::string_view name, void* function);

} // namespace rdv::client
