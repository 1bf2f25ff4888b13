#include "host/installation.h"

#include <cerrno>

namespace rdv {

std::filesystem::path own_program() {
    std::error_code error;
    const auto path = std::filesystem::read_symlink("/proc/self/exe", error);
    return error ? program_invocation_name : path;
}

std::string server_program() {
    constexpr auto name = "rdv-server";
    const auto sibling = own_program().replace_filename(name);
    std::error_code ignored;
    return std::filesystem::exists(sibling, ignored) ? sibling.string() : name;
}

} // namespace rdv
