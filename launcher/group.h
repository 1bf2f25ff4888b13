// One launcher's membership of a sealed group: its place, the group's fences, and how it ends.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/placement/layout.h"
#include "transport/client.h"

namespace rdv::launch {

class Group {
public:
    /// One per job, in order.
    using Entries = std::vector<std::string>;
    using OnEntries = std::function<void(Entries)>;
    enum class Protocol : char { pmix = 'x', pmi = '1' };

    /// `on_failure` runs once, when the group has failed here or elsewhere.
    Group(Lease& session, const v1::Seat& seat, Action on_failure);

    std::string server_address;
    [[nodiscard]] Lease& session() const { return session_; }
    [[nodiscard]] std::uint64_t id() const { return id_; }
    [[nodiscard]] std::uint32_t job() const { return job_; }
    [[nodiscard]] const Layout& layout() const { return layout_; }
    [[nodiscard]] Rank first_rank() const { return layout_.first_rank(job_); }
    [[nodiscard]] std::uint32_t ranks() const { return layout_.ranks(job_); }

    /// Enters the next round of the group's fence `topic`. An error fails the group instead of answering.
    void gather(const std::string& topic, std::string data, OnEntries on_entries);
    /// The same for a barrier of MPI_COMM_WORLD.
    void gather_for_mpi(Protocol protocol, const std::string& data, OnEntries on_entries);

    void report_ranks(const std::vector<v1::Client>& ranks);
    void report_exiting();

    /// Only the first failure counts. The others hear of it when this launcher leaves.
    void fail(const std::string& reason);
    /// The group's first failure as the server has it, else this launcher's own.
    [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

    void leave();
    /// The server knows that this launcher has left, and has named the first failure if there is one.
    [[nodiscard]] bool has_left() const { return leave_confirmed_ && (!failure_ || end_known_); }

private:
    void enter(v1::Request request, OnReply on_reply);
    void report(v1::ReportMember news);

    Lease& session_;
    std::uint64_t id_;
    std::uint32_t job_;
    Layout layout_;
    Action on_failure_;
    std::map<std::string, std::uint64_t> rounds_;
    std::optional<std::string> failure_;
    bool wired_up_ = false;
    bool exiting_ = false;
    bool leaving_ = false;
    bool leave_confirmed_ = false;
    bool end_known_ = false;
};

} // namespace rdv::launch
