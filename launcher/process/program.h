// Finds the user's program, and tells without running it whether it could be started.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "launcher/options.h"
#include "launcher/process/rank_environment.h"
#include "support/spawn.h"

namespace rdv::launch {

class CannotStart : public std::runtime_error {
public:
    explicit CannotStart(v1::Failure failure);
    [[nodiscard]] const v1::Failure& failure() const { return *failure_; }

private:
    /// Shared, because copying an exception must not throw.
    std::shared_ptr<const v1::Failure> failure_;
};

/// The name that status and messages show for a program.
[[nodiscard]] std::string program_label(const std::string& name);

/// The file that a shell with these variables would run for `name`, in `folder` or else in this
/// process's. Throws CannotStart if there is none, or if its interpreter or one of its shared libraries is missing.
[[nodiscard]] std::string find_program(const std::string& name, const Variables& variables,
                                       const std::filesystem::path& folder = {});

/// Only the search of find_program, without its checks, which run the loader.
[[nodiscard]] std::optional<std::string> locate(const std::string& name, const Variables& variables,
                                                const std::filesystem::path& base = {});

/// The checks of find_program, before the wait. It only warns if what the first job sends may yet provide what is
/// missing.
void check_program_early(const Options& options, const Variables& variables);

/// The path of the MPI library that a program among `words` links, such as the one behind a wrapper. Else empty.
[[nodiscard]] std::string mpi_library_of(const std::vector<std::string>& words, const Variables& variables,
                                         const std::filesystem::path& folder);

/// For ranks that use `mpi` under --tolerate ranks.
[[nodiscard]] v1::Failure lack_of_ulfm(const std::string& program, const std::string& mpi);

/// Throws CannotStart if the command shows that it links such an MPI.
void check_ulfm(const Options& options, const Variables& variables);

/// NAME=VALUE for each.
[[nodiscard]] std::vector<std::string> assignments(const Variables& variables);

} // namespace rdv::launch
