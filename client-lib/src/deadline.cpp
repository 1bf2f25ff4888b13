#include "client-lib/src/deadline.h"

#include <algorithm>
#include <limits>

#include "batch/job.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::client {
namespace {

Milliseconds since_epoch() {
    return std::chrono::duration_cast<Milliseconds>(std::chrono::system_clock::now().time_since_epoch());
}

} // namespace

std::uint64_t own_deadline() {
    if (environment("RDV_GROUP")) {
        return 1000 * static_cast<std::uint64_t>(parse_integer(environment("RDV_DEADLINE").value_or("")).value_or(0));
    }
    const auto left = time_left();
    return left ? static_cast<std::uint64_t>((since_epoch() + *left).count()) : 0;
}

std::optional<Milliseconds> time_until(std::uint64_t deadline) {
    return deadline != 0 ? std::optional(std::max(Milliseconds(deadline) - since_epoch(), Milliseconds(1)))
                         : std::nullopt;
}

double seconds_until(std::uint64_t deadline) {
    const std::chrono::duration<double> left = Milliseconds(deadline) - since_epoch();
    return deadline != 0 ? std::max(left.count(), 0.0) : std::numeric_limits<double>::infinity();
}

} // namespace rdv::client
