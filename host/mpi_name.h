// The name by which rdv's messages and checks refer to an MPI library.
#pragma once

#include "support/text.h"

namespace rdv {

/// "Open MPI v4.1.4" or "MPICH Version: 4.0.2", from all that MPI_Get_library_version says.
[[nodiscard]] inline std::string short_mpi_name(std::string_view version) {
    return printable(utf8_prefix(in_one_line(version.substr(0, version.find_first_of(",\n"))), 200));
}

} // namespace rdv
