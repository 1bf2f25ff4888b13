// Starts the agent from inside the user's process, and builds environments for children.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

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

/// A copy of the environment `original` with `changes`. An empty value removes its variable.
[[nodiscard]] std::vector<std::string> with_variables(char** original,
                                                      const std::map<std::string, std::string>& changes);

/// The file that this library was loaded from.
const std::filesystem::path& library_path();

/// Returns once the agent runs, detached from this process.
void start_agent(const Descriptor& listener, const std::string& uri);

} // namespace rdv::client
