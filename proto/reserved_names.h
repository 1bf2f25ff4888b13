// The names that rdv keeps for itself.
#pragma once

#include "support/text.h"

namespace rdv {

[[nodiscard]] inline bool is_reserved(std::string_view name) {
    return name.starts_with("rdv/");
}

/// For a user who has given such a name.
[[nodiscard]] inline std::string why_reserved(std::string_view name) {
    return "the name " + in_quotes(name) + " begins with \"rdv/\", which rdv keeps for itself";
}

} // namespace rdv
