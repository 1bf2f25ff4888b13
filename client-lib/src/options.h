// rdv_options and the RDV_* variables behind them, checked.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "client-lib/src/agent_client.h"

namespace rdv::client {

/// Copies a struct that begins with its own size. A program built with older headers may pass as few as `least_size`
/// bytes. One built with newer headers may pass more than this library knows, if those bytes are zero.
template <typename Sized>
Sized read_sized(const Sized& given, const std::string& type, std::size_t least_size = sizeof(Sized)) {
    if (given.struct_size < least_size || given.struct_size > 4096) {
        throw Error(RDV_INVALID,
                    type + ".struct_size is " + std::to_string(given.struct_size) + ": set it to sizeof(" + type + ")");
    }
    const auto known_size = std::min(given.struct_size, sizeof(Sized));
    const auto bytes = std::span(reinterpret_cast<const char*>(&given), given.struct_size);
    if (std::ranges::any_of(bytes.subspan(known_size), [](char byte) { return byte != 0; })) {
        throw Error(RDV_UNSUPPORTED, type + " sets fields that this librdvclient does not know: install a newer rdv");
    }
    Sized copy{};
    std::memcpy(&copy, &given, known_size);
    return copy;
}

struct DeathPolicy {
    bool ends_process = true;
    std::function<void(const std::string&)> handler{};
};

class Options {
public:
    explicit Options(const rdv_options* given);

    [[nodiscard]] Waiting waiting() const;
    [[nodiscard]] DeathPolicy death_policy() const;
    /// Leaves the job's ranks and MPI to the caller.
    [[nodiscard]] JoinRequest request(const char* group, int jobs) const;
    /// The variable RDV_MERGE forbids the merge in one step.
    [[nodiscard]] static bool merges_as_tree();
    [[nodiscard]] bool share_devices() const { return given_.share_devices != 0; }

private:
    rdv_options given_ = RDV_OPTIONS_INIT;
};

/// Checks a name that a program chose. It must stay within the limit with `spare_bytes` added.
[[nodiscard]] std::string users_name(const char* name, std::size_t spare_bytes = 0);

/// The argument called `name`, which must be from 1 to `most`.
[[nodiscard]] std::uint32_t checked_count(int count, const char* name, std::uint32_t most);

} // namespace rdv::client
