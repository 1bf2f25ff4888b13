// Where the programs of the installation that this process belongs to are.
#pragma once

#include <filesystem>
#include <string>

namespace rdv {

/// This process's own file. Without /proc, the name that it was called by.
[[nodiscard]] std::filesystem::path own_program();

/// The rdv-server beside this program; if there is none, just its name, for a search on PATH.
[[nodiscard]] std::string server_program();

} // namespace rdv
