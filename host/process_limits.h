// Lets rdv's own programs live within a batch job's limits on memory and threads.
#pragma once

namespace rdv {

/// Call it before the first thread starts. It changes no limit, so children inherit nothing from it.
/// From then on, a program that cannot get a thread or memory says so and exits with 1.
void fit_into_process_limits();

} // namespace rdv
