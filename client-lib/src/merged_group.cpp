#include "client-lib/src/merged_group.h"

#include <numeric>

#include "client-lib/src/hosts.h"
#include "client-lib/src/preflight.h"
#include "client-lib/src/split_type.h"
#include "support/fields.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::client {
namespace {

std::string to_bytes(const Seat& seat) {
    return FieldWriter()
        .number(seat.group)
        .number(seat.position)
        .number(seat.first_admitted)
        .numbers(seat.first_ranks)
        .number(seat.deadline_ms)
        .bytes();
}

Seat to_seat(const std::string& bytes) {
    FieldReader fields(bytes);
    return {fields.number(), static_cast<std::uint32_t>(fields.number()), static_cast<std::uint32_t>(fields.number()),
            fields.numbers(), fields.number()};
}

std::vector<Process> processes_of(const Collectives& job) {
    const auto self = Process::self();
    std::vector<Process> processes;
    for (const auto& bytes : job.gather(FieldWriter().text(self.host).number(self.pid).text(self.program).bytes())) {
        FieldReader fields(bytes);
        processes.push_back({fields.text(), static_cast<std::uint32_t>(fields.number()), fields.text()});
    }
    return processes;
}

/// Two jobs merge in a single round of MPI's own calls, so they gain nothing from the merge in one step.
bool could_merge_at_once(const Mpi& mpi, std::uint32_t jobs) {
    return jobs > 2 && Bridge::active() != nullptr && Bridge::active()->can_merge_at_once(mpi);
}

} // namespace

MergedGroup::MergedGroup(const Mpi& mpi, int local, JoinRequest request, const Options& options)
    : mpi_(mpi), local_(Comm::copy_of(mpi, local)), job_(mpi, local_.get()), growable_(request.growable),
      ends_on_death_(options.death_policy().ends_process),
      may_merge_at_once_(job_.allreduce_min(Options::merges_as_tree() ? 0 : 1) != 0) {
    const auto processes = processes_of(job_);
    expect_other_launches(mpi);
    jobs_deadline_ = std::stoull(job_.from_root([] { return std::to_string(own_deadline()); }));
    seat_ = to_seat(job_.from_root([&] {
        request.time_left = time_until(jobs_deadline_);
        request.ranks = static_cast<std::uint32_t>(job_.size());
        request.mpi = mpi_and_launcher(mpi);
        // Jobs that merged in different ways would wait for each other for ever. A different `mpi` makes the server
        // refuse the mix.
        if (!may_merge_at_once_ && could_merge_at_once(mpi, request.jobs)) {
            request.mpi += " with RDV_MERGE=tree";
        }
        if (const auto* bridge = Bridge::active()) {
            request.mpi_job = bridge->mpi_job();
        }
        const auto agent = AgentClient::of_process();
        const auto seat = agent->call(operation::join_group(request), options.waiting()).seat;
        membership_.emplace(agent, seat.group, options.death_policy());
        agent->start({operation::report_ranks(seat.group, processes)});
        if (growable_ && seat.position == 0) {
            membership_->follow_late_jobs();
        }
        warn_of_ambiguous_interfaces(seat.ambiguous_addresses);
        return to_bytes(seat);
    }));
    groups_deadline_ = seat_.deadline_ms;
    expect_failure_reports();
}

Comm MergedGroup::merge(const Options& options) {
    const auto waiting = options.waiting().among_present_peers();
    std::optional<Comm> merged;
    fail_group_on_error([&] {
        job_.together([&] {
            if (!membership_ && !options.death_policy().ends_process) {
                membership_.emplace(AgentClient::of_process(), seat_.group, options.death_policy(), false);
            }
        });
        const auto first = seat_.first_admitted;
        const bool at_once = may_merge_at_once_ && could_merge_at_once(mpi_, seat_.jobs() - first);
        merged = at_once ? merge_at_once(waiting) : merge_as_tree(waiting);
        if (first > 0) {
            merged = join_halves(*merged, {0, first, seat_.jobs()}, waiting);
        }
        if (job_.is_root()) {
            AgentClient::of_process()->start({operation::report_wired_up(seat_.group)});
        }
    });
    return std::move(merged).value();
}

Comm MergedGroup::merge_at_once(const Waiting& waiting) {
    const auto first = seat_.first_admitted;
    const MergingJobs jobs{
        .position = seat_.position - first,
        .first_rank = static_cast<int>(seat_.first_ranks[seat_.position] - seat_.first_ranks[first]),
        .among_roots = [&](std::string_view own) { return exchange_among_roots(first, seat_.jobs(), own, waiting); }};
    return across_jobs(Bridge::active()->prepare_merge(mpi_, local_, jobs));
}

Comm MergedGroup::merge_as_tree(const Waiting& waiting) {
    auto merged = Comm::copy_of(mpi_, local_.get());
    const auto first = seat_.first_admitted;
    for (std::uint32_t width = 1; width < seat_.jobs() - first; width *= 2) {
        const auto begin = seat_.position - (seat_.position - first) % (2 * width);
        if (begin + width < seat_.jobs()) {
            merged = join_halves(merged, {begin, begin + width, std::min(begin + 2 * width, seat_.jobs())}, waiting);
        }
    }
    return merged;
}

/// MPI's own accept and connect spin and give up early, so they are entered only once both halves are ready.
Comm MergedGroup::join_halves(const Comm& own_half, const Halves& halves, const Waiting& waiting) {
    std::optional<Port> own_port;
    const auto meeting = job_.from_root([&] {
        if (seat_.position == halves.begin) {
            own_port.emplace(mpi_);
        }
        return exchange_port(halves, own_port ? own_port->name() : "", waiting);
    });
    FieldReader fields(meeting);
    const auto port = fields.text();
    const Partners partners{fields.numbers(), waiting};
    const bool accept = seat_.position < halves.middle;
    return across_jobs([&] { return accept_or_connect_partners(own_half, port, accept, partners).merge(!accept); });
}

/// Returns the port and the roots' leases.
std::string MergedGroup::exchange_port(const Halves& halves, std::string_view port, const Waiting& waiting) {
    const auto own = FieldWriter().number(AgentClient::of_process()->lease()).text(port).bytes();
    std::vector<LeaseId> leases;
    std::vector<std::string> ports;
    for (const auto& entry : exchange_among_roots(halves.begin, halves.end, own, with_mpi_progress(waiting))) {
        FieldReader fields(entry);
        leases.push_back(fields.number());
        ports.push_back(fields.text());
    }
    return FieldWriter().text(ports.at(0)).numbers(leases).bytes();
}

/// Keeps MPI progressing during a wait. It may not yet have sent this rank's last message of the previous step, without
/// which a peer cannot arrive.
Waiting MergedGroup::with_mpi_progress(Waiting waiting) const {
    waiting.poll = [this] {
        mpi_.check(mpi_->iprobe(local_.get()), "MPI_Iprobe");
        return false;
    };
    return waiting;
}

std::vector<std::string> MergedGroup::exchange_among_roots(std::uint32_t begin, std::uint32_t end, std::string_view own,
                                                           const Waiting& waiting) const {
    const auto name = "rdv/merge/" + std::to_string(begin) + "-" + std::to_string(end - 1);
    auto quiet = waiting;
    quiet.message = "merging with the other jobs";
    auto enter = operation::enter_fence({name, end - begin, seat_.position - begin, own, seat_.group});
    return AgentClient::of_process()->call(std::move(enter), quiet).entries;
}

Comm MergedGroup::across_jobs(const std::function<Comm()>& step) {
    std::optional<Comm> made;
    job_.together_or_alone([&] { fail_group_on_error([&] { made = step(); }); }, ends_on_death_);
    return std::move(made).value();
}

void MergedGroup::fail_group_on_error(const std::function<void()>& step) {
    try {
        step();
    } catch (...) {
        if (membership_) {
            const auto error = current_error();
            if (error.status() == RDV_MPI || error.status() == RDV_PEER_GONE) {
                membership_->check_after_peer_error();
            }
            membership_->leave("the job on " + host_name() + " could not merge: " + error.what());
        }
        throw;
    }
}

void MergedGroup::check_is_whole(const Collectives& merged) const {
    if (static_cast<std::uint64_t>(merged.size()) != seat_.first_ranks.back() ||
        static_cast<std::uint64_t>(merged.rank()) !=
            seat_.first_ranks[seat_.position] + static_cast<std::uint64_t>(job_.rank())) {
        throw Error(RDV_INVALID, "the communicator, of " + counted(static_cast<std::uint64_t>(merged.size()), "rank") +
                                     ", is not the latest one of this group, which has " +
                                     counted(seat_.first_ranks.back(), "rank"));
    }
}

int MergedGroup::late_jobs(const Collectives& merged) const {
    return -merged.allreduce_min(merged.is_root() && membership_ ? -static_cast<int>(membership_->late_jobs()) : 0);
}

Comm MergedGroup::grow(int merged, const Options& options) {
    const auto waiting = options.waiting().among_present_peers();
    auto seat = to_seat(
        Collectives(mpi_, merged).from_root([&] { return to_bytes(membership_.value().admit_late_jobs(waiting)); }));
    auto grown = Comm::copy_of(mpi_, merged);
    if (seat.jobs() > seat_.jobs()) {
        const Halves halves{0, seat_.jobs(), seat.jobs()};
        adopt(std::move(seat));
        fail_group_on_error([&] { grown = join_halves(grown, halves, waiting); });
    }
    return grown;
}

std::optional<Comm> MergedGroup::shrink(int merged, bool leaves, const Waiting& waiting) {
    const bool stays = job_.allreduce_min(leaves ? 0 : 1) != 0;
    if (Collectives(mpi_, merged).allreduce_min(stays ? 0 : 1) != 0) {
        throw Error(RDV_INVALID, "no job would stay in the group: to end it, call rdv_comm_leave or MPI_Finalize");
    }
    auto part = across_jobs([&] { return Comm::copy_of(mpi_, merged).split(stays ? 0 : 1); });
    fail_group_on_error([&] {
        // Until this fence, the death of any job fails the group. After it, nobody needs a message from the jobs that
        // leave.
        const auto stay_flags = job_.from_root([&] {
            const auto all = exchange_among_roots(0, seat_.jobs(), stays ? "s" : "l", with_mpi_progress(waiting));
            return std::accumulate(all.begin(), all.end(), std::string());
        });
        if (stays) {
            remove_leavers(Collectives(mpi_, part.get()), stay_flags, waiting);
        }
    });
    return stays ? std::optional(std::move(part)) : std::nullopt;
}

void MergedGroup::remove_leavers(const Collectives& rest, std::string_view stay_flags, const Waiting& waiting) {
    std::vector<std::uint32_t> leavers;
    for (std::uint32_t position = 0; position < stay_flags.size(); ++position) {
        if (stay_flags[position] != 's') {
            leavers.push_back(position);
        }
    }
    adopt(to_seat(rest.from_root([&] {
        auto seat = AgentClient::of_process()->call(operation::shrink_group(seat_.group, leavers), waiting).seat;
        if (growable_ && seat_.position != 0) {
            membership_.value().follow_late_jobs();
        }
        return to_bytes(seat);
    })));
    seat_.position -= static_cast<std::uint32_t>(std::ranges::lower_bound(leavers, seat_.position) - leavers.begin());
}

void MergedGroup::adopt(Seat seat) {
    seat_.first_ranks = std::move(seat.first_ranks);
    groups_deadline_ = seat.deadline_ms;
}

void MergedGroup::check() const {
    if (membership_) {
        membership_->check();
    }
}

void MergedGroup::leave() {
    if (job_.is_root()) {
        guarded([this] { AgentClient::of_process()->start({operation::report_exiting(seat_.group)}); });
    }
    // Wait for all ranks of the job before leaving, so that a rank that dies before this point still fails the group.
    [[maybe_unused]] const auto barrier = job_.allreduce_min(0);
    if (membership_) {
        membership_->leave();
    }
}

} // namespace rdv::client
