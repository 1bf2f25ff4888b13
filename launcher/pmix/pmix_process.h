// The process that runs the PMIx server library for one step. pmix_server.h is the launcher's side.
//
// The library is a singleton with threads of its own. It can block or crash, and it keeps what it has learnt of
// each world. In a process of its own it harms only its step, and goes with it.
#pragma once

#include "launcher/process/keeper_process.h"

namespace google::protobuf {
class MessageLite;
} // namespace google::protobuf

namespace rdv::launch {

/// A ChildMain. The library's files go in `folder`, and the one descriptor leads to the launcher.
void run_pmix_process(const std::string& folder, ChildDescriptors descriptors);

/// A message as it goes over that descriptor: its length, and then its bytes.
[[nodiscard]] std::string to_frame(const google::protobuf::MessageLite& message);

/// Moves the first message from `bytes` to `message`. False if none is whole yet.
[[nodiscard]] bool take_frame(std::string& bytes, google::protobuf::MessageLite& message);

} // namespace rdv::launch
