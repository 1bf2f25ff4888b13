// The name under which `rdv submit` records a submission, which the page has to know too.
#pragma once

#include <string_view>

namespace rdv {

/// The group's name follows.
inline constexpr std::string_view submission_prefix = "rdv/submitted/";

} // namespace rdv
