#include "launcher/pmix/tolerance.h"

#include <algorithm>
#include <numeric>

#include "launcher/pmix/library/loaded_library.h"
#include "launcher/process/program.h"
#include "ompi/job_ids.h"

namespace rdv::launch {

Tolerance::Tolerance(EventLoop& loop, StepLink& link, Ranks& ranks, PmixServer& server, v1::Tolerance tolerance,
                     std::string program, Rank parent_rank)
    : link_(link), ranks_(ranks), server_(server), tolerance_(tolerance), program_(std::move(program)),
      parent_rank_(parent_rank), worker_(loop) {}

void Tolerance::check_mpi(const Action& then) {
    if (!is_for_ranks() || std::exchange(has_checked_mpi_, true)) {
        then();
        return;
    }
    worker_.run([nspace = ompi::namespace_of(link_.id())] { return libpmix::ranks_have_loaded(nspace, "libopen-rte"); },
                [this, then](std::future<bool> is_open_mpi_4) {
                    is_open_mpi_4.get() ? ranks_.fail(lack_of_ulfm(program_, "an older Open MPI")) : then();
                });
}

void Tolerance::world_has_met() {
    // The MPI_Init of spawned ranks goes on until they have connected to their parent.
    if (link_.world().parent == 0) {
        survive_losses();
    }
    if (is_for_ranks()) {
        link_.go_on_without_lost_parts();
    }
}

void Tolerance::has_connected(const Processes& participants) {
    if (has_parent(participants)) {
        link_.set_fails_alone(false);
        survive_losses();
    }
}

void Tolerance::has_failed_to_connect(const Processes& participants) {
    if (has_parent(participants)) {
        give_up_parent();
    }
}

void Tolerance::give_up_parent() {
    if (is_for_ranks() && !ranks_.state().survives_losses()) {
        link_.set_fails_alone(true);
        link_.fail("some of the ranks that had asked for it have died", "a spawned world was given up");
    }
}

void Tolerance::has_disconnected(const Processes& participants) {
    if (has_parent(participants)) {
        link_.set_fails_alone(tolerance_ != v1::TOLERATE_NOTHING);
    }
}

bool Tolerance::has_parent(const Processes& participants) const {
    const auto parent = link_.world().parent;
    return parent != 0 && std::ranges::count(participants, ompi::namespace_of(parent), &PmixProcess::job) > 0;
}

void Tolerance::survive_losses() {
    if (is_for_ranks() && !ranks_.state().survives_losses()) {
        ranks_.survive_losses();
        v1::ReportStep news;
        news.set_survives_losses(true);
        link_.report(std::move(news));
    }
}

void Tolerance::status_changed(const v1::StepStatus& status) {
    // The ranks of a failed step are being ended, and would only abort at the news.
    if (!is_for_ranks() || ranks_.state().is_ending()) {
        return;
    }
    std::vector<Rank> fresh(status.lost_ranks().begin(), status.lost_ranks().end());
    if (status.has_failure()) {
        fresh.resize(status.ranks());
        std::iota(fresh.begin(), fresh.end(), 0);
    }
    if (fresh.empty()) {
        return;
    }
    auto& known = lost_[ompi::namespace_of(status.id())];
    std::erase_if(fresh, [&](Rank rank) { return !known.insert(rank).second; });
    if (status.id() == link_.world().parent && known.contains(parent_rank_)) {
        give_up_parent();
    }
    if (!fresh.empty()) {
        server_.announce_deaths(status.id(), fresh);
    }
    for (auto next = meetings_.begin(); next != meetings_.end();) {
        if (const auto meeting = next++; has_lost(meeting->second.participants)) {
            meetings_.extract(meeting).mapped().done(std::nullopt);
        }
    }
}

bool Tolerance::has_lost(const Processes& participants) const {
    return std::ranges::any_of(participants, [this](const PmixProcess& process) {
        const auto world = lost_.find(process.job);
        return world != lost_.end() && (process.rank == PmixProcess::whole_job || world->second.contains(process.rank));
    });
}

PmixHost::OnData Tolerance::unless_one_is_lost(const Processes& participants, const PmixHost::OnData& done) {
    if (!is_for_ranks()) {
        return done;
    }
    if (has_lost(participants)) {
        done(std::nullopt);
        return {};
    }
    meetings_[++last_meeting_] = {participants, done};
    return [this, number = last_meeting_](std::optional<std::string> result) {
        if (const auto meeting = meetings_.extract(number)) {
            meeting.mapped().done(std::move(result));
        }
    };
}

} // namespace rdv::launch
