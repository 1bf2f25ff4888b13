// The lines that the library and its agent exchange: rdv.v1 in protobuf's JSON mapping.
// The functions that make an Operation refuse what breaks proto/limits.h.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client-lib/src/error.h"

namespace rdv::client {

using Milliseconds = std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;
using LeaseId = std::uint64_t;
using CallId = std::uint64_t;
using GroupId = std::uint64_t;

/// One member of Request.operation, as JSON.
struct Operation {
    std::string json;
};

struct Request {
    Operation operation;
    std::optional<Milliseconds> timeout{};
    std::vector<LeaseId> depends_on{};
    bool report_progress = false;
};

struct Process {
    std::string host;
    std::uint32_t pid = 0;
    std::string program;

    static Process self();
};

struct FenceEntry {
    std::string name;
    std::uint32_t size = 0;
    std::optional<std::uint32_t> rank{};
    std::string_view data{};
    GroupId group = 0;
};

struct PairRequest {
    std::string place;
    bool accepts = false;
    std::string offer;
    std::string route;
};

struct Partner {
    LeaseId lease = 0;
    std::string offer;
};

/// What a job asks of a group. The scheduler's part is added from the environment.
struct JoinRequest {
    std::string group;
    std::uint32_t jobs = 0;
    std::uint32_t min_jobs = 0;
    Milliseconds last_call{};
    bool growable = false;
    std::optional<std::int64_t> index{};
    std::uint32_t ranks = 0;
    std::string mpi{};
    std::string mpi_job{};
    std::optional<Milliseconds> time_left{};
};

struct Seat {
    GroupId group = 0;
    std::uint32_t position = 0;
    std::uint32_t first_admitted = 0;
    /// For each position, and for the one past the last, the number of ranks before it.
    std::vector<std::uint64_t> first_ranks{0};
    /// The earliest deadline of the group's jobs, in milliseconds since the epoch. 0: none is known.
    std::uint64_t deadline_ms = 0;
    std::vector<std::string> ambiguous_addresses{};

    [[nodiscard]] std::uint32_t jobs() const { return static_cast<std::uint32_t>(first_ranks.size() - 1); }
};

struct Reply {
    CallId id = 0;
    std::optional<std::string> progress{};
    std::optional<Error> error{};
    std::string value{};
    LeaseId publisher = 0;
    std::vector<std::string> entries{};
    Seat seat{};
    Partner partner{};
    std::uint32_t late_jobs = 0;
};

struct Downstream {
    std::vector<Reply> replies;
    std::string notice;
    /// From the agent's Greeting. 0 if this message has none.
    std::uint32_t protocol = 0;
};

/// RDV_INVALID or RDV_LIMIT unless `name` can be sent with `spare_bytes` added to it.
void check_name(std::string_view name, std::size_t spare_bytes = 0);

namespace operation {

Operation open_lease(const std::vector<CallId>& open_calls);
Operation cancel(CallId call);
Operation publish(std::string_view name, std::string_view value, bool persistent = false, bool replace = false);
Operation lookup(std::string_view name, bool wait = false, bool take = false);
Operation unpublish(std::string_view name);
Operation enter_fence(const FenceEntry& entry);
Operation pair(const PairRequest& request);
Operation join_group(const JoinRequest& request);
Operation leave_group(GroupId group, std::string_view failure);
Operation await_group_end(GroupId group);
Operation report_ranks(GroupId group, const std::vector<Process>& ranks);
Operation report_wired_up(GroupId group);
Operation report_exiting(GroupId group);
Operation await_late_jobs(GroupId group, std::uint32_t known);
Operation admit_late_jobs(GroupId group);
Operation shrink_group(GroupId group, const std::vector<std::uint32_t>& positions);

} // namespace operation

/// These two end with a newline.
[[nodiscard]] std::string hello_line();
[[nodiscard]] std::string to_line(const Request& request, LeaseId lease, CallId id, Milliseconds waited = {});

[[nodiscard]] Downstream parse_downstream(std::string_view line);

} // namespace rdv::client
