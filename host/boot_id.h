// Tells machines apart: two hosts can have one name, and two containers one kernel.
#pragma once

#include <unistd.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv {

/// What the kernel drew when it started. Empty if it does not tell.
[[nodiscard]] inline std::string boot_id() {
    constexpr auto path = "/proc/sys/kernel/random/boot_id";
    return ::access(path, R_OK) == 0 ? printable(trim(read_file(path, 64).value_or(""))) : "";
}

} // namespace rdv
