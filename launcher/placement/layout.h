// Which ranks each part of a step has, and how that is told to an MPI.
// Every part counts as a node of its own: two jobs on one host may not share /dev/shm.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rdv::launch {

using Rank = std::uint32_t;

class Layout {
public:
    Layout() = default;
    explicit Layout(const std::vector<std::uint32_t>& ranks_per_part);

    [[nodiscard]] std::uint32_t parts() const { return static_cast<std::uint32_t>(starts_.size() - 1); }
    [[nodiscard]] std::uint32_t size() const { return starts_.back(); }
    [[nodiscard]] Rank first_rank(std::uint32_t part) const { return starts_.at(part); }
    [[nodiscard]] std::uint32_t ranks(std::uint32_t part) const { return starts_.at(part + 1) - starts_.at(part); }
    /// `rank` must be less than size().
    [[nodiscard]] std::uint32_t part_of(Rank rank) const;

    /// "4,5,6".
    [[nodiscard]] std::string rank_list(std::uint32_t part) const;
    /// PMIx's form: "0,1;2".
    [[nodiscard]] std::string proc_map() const;
    /// PMI-1's form: "(vector,(0,2,4),(2,1,3))".
    [[nodiscard]] std::string process_mapping() const;

private:
    std::vector<Rank> starts_{0};
};

/// Where a bound rank runs, in PMIx's words.
struct Locality {
    std::string cpuset;
    std::string objects;
};

/// One step's MPI_COMM_WORLD.
struct World {
    std::uint64_t step_id = 0;
    Layout layout;
    /// One for each part, or none if they are too many.
    std::vector<std::string> hosts;
    /// MPI_UNIVERSE_SIZE.
    std::uint32_t universe = 0;
    /// The step that its family descends from, or its own.
    std::uint64_t root = 0;
    /// Not 0: a rank of this step has spawned it. Only its own launchers know.
    std::uint64_t parent = 0;
    Rank parent_rank = 0;
};

/// A sentence for the user if two members are on one host. `hosts` has one for each.
[[nodiscard]] std::optional<std::string> shared_host_warning(std::vector<std::string> hosts);

/// `host` without the characters that PMIx reads as syntax.
[[nodiscard]] std::string node_name(const std::string& host);

/// PMIx's list of nodes as one launcher sees it: its own part, if it is among them, under the real
/// host name, and every other under a name that is unique and holds `world`.
[[nodiscard]] std::string node_map(const std::vector<std::string>& hosts, std::optional<std::uint32_t> own_part,
                                   const std::string& world);

} // namespace rdv::launch
