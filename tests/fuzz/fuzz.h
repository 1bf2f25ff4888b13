// What the fuzz targets share. Each defines `try_input`.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace rdv::fuzz {

void try_input(std::string_view input);

inline void require(bool holds, const char* claim) {
    if (!holds) {
        std::fprintf(stderr, "broken: %s\n", claim);
        std::abort();
    }
}

} // namespace rdv::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): a target is one file.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    rdv::fuzz::try_input({reinterpret_cast<const char*>(data), size});
    return 0;
}
