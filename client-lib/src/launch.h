// Starts the agent from inside the user's process.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <pthread.h>

#include "proto/local_socket.h"
#include "support/system.h"

namespace rdv::client {

/// Arguments or variables, in the form that exec takes.
class ExecArray {
public:
    explicit ExecArray(std::vector<std::string> texts) : texts_(std::move(texts)) {}
    [[nodiscard]] char** pointers();

private:
    std::vector<std::string> texts_;
    std::vector<char*> pointers_;
};

/// The file that this library was loaded from.
const std::filesystem::path& library_path();

/// Returns once the agent runs, detached from this process.
void start_agent(const Descriptor& listener, const std::string& uri);

/// Whether this thread is inside start_agent().
inline thread_local bool is_starting_agent = false;

/// Registers handlers for the program's own forks. ThreadSanitizer turns the vfork that starts the agent into a fork.
/// The handlers must not run then, because they take mutexes that the thread may hold.
template <auto before, auto in_parent, auto in_child> void on_fork() {
    ::pthread_atfork([] { is_starting_agent ? void() : before(); }, [] { is_starting_agent ? void() : in_parent(); },
                     [] { is_starting_agent ? void() : in_child(); });
}

} // namespace rdv::client
