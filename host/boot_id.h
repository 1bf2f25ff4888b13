// Identifies the running kernel. A host name cannot: two machines can have one name, and containers on one machine
// several.
#pragma once

#include <unistd.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv {

/// The random id that the kernel chose at boot. Empty if it cannot be read.
[[nodiscard]] inline std::string boot_id() {
    constexpr auto path = "/proc/sys/kernel/random/boot_id";
    return ::access(path, R_OK) == 0 ? printable(trim(read_file(path, 64).value_or(""))) : "";
}

} // namespace rdv
