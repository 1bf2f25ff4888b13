// Which of a world's programs each rank runs, as MPI_APPNUM tells it.
#pragma once

#include "launcher/placement/layout.h"

namespace rdv::launch {

/// Consecutive ranks that run one program.
struct AppRun {
    /// The first rank of the next run.
    Rank end = 0;
    std::uint32_t number = 0;
};

/// The runs are in rank order, and one of them has `rank`.
[[nodiscard]] std::uint32_t app_number(const std::vector<AppRun>& runs, Rank rank);

/// The word that names a command's program, behind any well-known interpreter or wrapper.
[[nodiscard]] std::string executed_word(const std::vector<std::string>& words);

/// What tells this command's program from another's: that word's file name. Arguments and folders do not count, since
/// they often differ among the jobs of an array.
[[nodiscard]] std::string program_of(const std::vector<std::string>& words);

/// Whether the program is mpirun or one of its kind, by its name.
[[nodiscard]] bool is_mpi_launcher(const std::string& program);

/// Numbers the distinct ones of `programs`, which has one for each part, in rank order.
[[nodiscard]] std::vector<AppRun> number_programs(const std::vector<std::string>& programs, const Layout& layout);

} // namespace rdv::launch
