// The process that runs the PMIx server library for one step. pmix_server.h is the launcher's side.
//
// The library is a singleton with threads of its own. It can block or crash, and it keeps what it has learnt of
// each world. In a process of its own it harms only its step, and goes with it.
#pragma once

#include "launcher/process/keeper_process.h"
#include "transport/frames.h"

namespace rdv::launch {

/// A ChildMain. The library's files go in `folder`, and the one descriptor carries frames to and from the launcher.
void run_pmix_process(const std::string& folder, ChildDescriptors descriptors);

/// For the start of `main`. Does not return in a process that is to serve ranks with their own PMIx library: see
/// library/ranks_library.h.
void become_pmix_server_if_asked(int argc, char** argv);

} // namespace rdv::launch
