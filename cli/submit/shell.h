// Runs the schedulers' commands.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "cli/submit/schedulers.h"

namespace rdv::submit {

/// Runs `command` with /bin/sh to its end. Schedulers copy their commands' environment into jobs and show
/// it to other users, so it gets neither RDV_URI nor the variables that identify the caller's own job.
/// `is_handed_on` may keep back more, by their names.
[[nodiscard]] Outcome run_shell(const std::string& command, std::string_view input = {},
                                const std::function<bool(std::string_view)>& is_handed_on = {});

/// "`COMMAND` exited with status 1: WHAT IT SAID".
[[nodiscard]] std::string describe_failure(const std::string& command, const Outcome& outcome);

} // namespace rdv::submit
