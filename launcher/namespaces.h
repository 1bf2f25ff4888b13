// The names that a group has towards MPI, and what the MPIs make of them.
// Open MPI takes two namespaces with one job id for the same job, and then hangs or computes wrongly.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rdv::launch {

/// "rdv-" and the id in hexadecimal.
[[nodiscard]] std::string world_name(std::uint64_t group_id);

/// The world's name, "@" and a number. Open MPI 5 keeps 16 bits of a hash of the name, and the number.
[[nodiscard]] std::string namespace_of(std::uint64_t group_id);

/// Nothing if `name` is not the namespace of a group.
[[nodiscard]] std::optional<std::uint64_t> group_of_namespace(std::string_view name);

/// The groups whose namespaces stand anywhere in `text`.
[[nodiscard]] std::vector<std::uint64_t> groups_named_in(std::string_view text);

/// The files in /dev/shm that MPICH 5 removes only when it finalizes.
[[nodiscard]] std::vector<std::string> mpich_segments(std::uint64_t group_id, std::uint32_t job);

/// The job ids of all groups that this job's ranks have met. Open MPI never forgets one.
class JobIds {
public:
    /// False if another group has the same job id, in Open MPI 4 or 5.
    [[nodiscard]] bool add(std::uint64_t group_id);

private:
    std::map<std::uint32_t, std::uint64_t> version_4_;
    std::map<std::uint32_t, std::uint64_t> version_5_;
};

} // namespace rdv::launch
