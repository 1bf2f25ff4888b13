// The process that works on one question about a part's ranks. The step's keeper forks it, so it descends from the
// process that the ranks have named as their tracer, and whatever it leaves behind goes with the step.
#pragma once

#include "launcher/process/keeper_process.h"

namespace rdv::launch {

/// A ChildMain. `task` is a wire::InspectorTask. The descriptors are those for the asker's input and for the answers,
/// and perhaps one from open_yama_socket. It ends early when the first is closed.
void run_inspector(const std::string& task, ChildDescriptors descriptors);

} // namespace rdv::launch
