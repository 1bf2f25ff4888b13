// One part's link to the rest of its step: its place in the world, the step's fences, and its reports to the server.
#pragma once

#include <map>

#include "launcher/placement/layout.h"
#include "transport/client.h"

namespace rdv::launch {

[[nodiscard]] World world_of(const v1::Plan& plan);

class StepLink {
public:
    /// One for each part, in order. They last until the callback returns.
    using Entries = std::vector<std::string_view>;
    using OnEntries = std::function<void(const Entries&)>;
    using OnFailure = std::function<void(const v1::Failure&)>;
    enum class Protocol : char { pmix = 'x', pmi = '1' };

    /// `member` is the launcher's own lease. `on_failure` gets each reason that this part cannot go on.
    StepLink(Lease& member, const v1::Assignment& assignment, OnFailure on_failure);

    /// The part's own lease. Its calls and names go with the step.
    [[nodiscard]] Lease& lease() { return lease_; }
    [[nodiscard]] const World& world() const { return world_; }
    [[nodiscard]] std::uint64_t id() const { return world_.step_id; }
    [[nodiscard]] const Layout& layout() const { return world_.layout; }
    [[nodiscard]] std::uint32_t part() const { return part_; }
    [[nodiscard]] Rank first_rank() const { return layout().first_rank(part_); }
    [[nodiscard]] std::uint32_t ranks() const { return layout().ranks(part_); }

    /// Enters the next round of the step's fence `topic`. An error fails the step instead of answering.
    void gather(const std::string& topic, std::string data, OnEntries on_entries);
    /// The same for a barrier of MPI_COMM_WORLD.
    void gather_for_mpi(Protocol protocol, const std::string& data, const OnEntries& on_entries);
    /// From now on those barriers do not wait for parts that have lost their ranks.
    void go_on_without_lost_parts() { skips_lost_parts_ = true; }
    /// A barrier that holds whether the step has failed or not, and ends also when a part ends without it.
    void await_others(const std::string& topic, const Action& done);

    /// Fills in the step and the part. The report is delivered even if the step is destroyed first.
    void report(v1::ReportStep news);
    /// The same for a report that is of no use once its sender has gone.
    [[nodiscard]] Call report(v1::ReportStep news, OnReply on_reply);
    /// Reports whether the parent of this spawned step can do without it.
    void set_fails_alone(bool is_alone);
    [[nodiscard]] bool fails_alone() const { return fails_alone_; }
    /// The launcher cannot go on with this step: see launcher_failure.
    void fail(std::string_view cause, std::string_view what = "the launcher failed") const;

private:
    using OnResult = std::function<void(const v1::Reply&, Entries)>;

    /// With an error, `on_result` gets no entries. If the error only says that the step has failed, `after_failure`
    /// runs instead, if there is one.
    void enter(const std::string& topic, std::string data, OnResult on_result, Action after_failure = {});
    /// The step's failure has refused a barrier to all parts, which now meet here instead.
    void enter_after_failure(const std::string& topic, const Action& done);
    [[nodiscard]] v1::Request next_round(const std::string& topic, std::string data);
    [[nodiscard]] v1::Request request_for(v1::ReportStep news) const;

    Lease& member_;
    World world_;
    std::uint32_t part_;
    Lease lease_;
    OnFailure on_failure_;
    std::map<std::string, std::uint64_t> rounds_;
    bool wired_up_ = false;
    bool fails_alone_ = false;
    bool skips_lost_parts_ = false;
};

} // namespace rdv::launch
