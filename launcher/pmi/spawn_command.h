// PMI-1's spawn. It comes as one block of lines for each program, from "mcmd=spawn" to "endcmd", and only the last
// block is answered.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "launch.pb.h"
#include "launcher/pmi/pmi2_wire.h"

namespace rdv::launch::pmi {

/// Reads the blocks of one rank.
class SpawnReader {
public:
    /// Whether `line` is for add().
    [[nodiscard]] bool takes(std::string_view line) const;
    /// Returns the request with its last line. One that is too large or garbled has no apps.
    [[nodiscard]] std::optional<wire::SpawnRequest> add(std::string_view line);

private:
    void end_block();

    bool in_block_ = false;
    std::size_t bytes_ = 0;
    std::map<std::string, std::string, std::less<>> fields_;
    wire::SpawnRequest request_;
    bool is_garbled_ = false;
};

/// PMI-2 has all of it in one message.
[[nodiscard]] wire::SpawnRequest spawn_request_in(const Pmi2Message& message);

} // namespace rdv::launch::pmi
