// What rdv reads in a program's file.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace rdv::launch {

/// The dynamic loader that the file names. Nothing if it is no ELF file, is linked statically, or cannot be read.
[[nodiscard]] std::optional<std::string> loader_of(const std::filesystem::path& program);

[[nodiscard]] bool has_symbol(const std::filesystem::path& program,
                              const std::function<bool(std::string_view)>& is_wanted);

/// Whether MPI_Init or MPI_Init_thread is among the file's symbols, in the spelling of any language.
[[nodiscard]] bool names_mpi_init(const std::filesystem::path& program);

} // namespace rdv::launch
