#include "server/core/groups/waiting_room.h"

#include <fmt/core.h>

#include "server/core/groups/roster.h"
#include "status/attendance.h"
#include "support/text.h"

namespace rdv::core {
namespace {

/// The index and node that the job claims, which no other waiting job may have. A spare claims none.
std::optional<std::pair<std::int64_t, std::uint32_t>> claimed_index(const Applicant& applicant) {
    const auto index = index_of(applicant.member.job);
    return index && !applicant.stands_by ? std::optional(std::pair(*index, applicant.member.job.node())) : std::nullopt;
}

std::pair<std::uint32_t, std::size_t> shape_and_places(const v1::Job& job) {
    return {job.shape(), job.shape() == 0 ? SIZE_MAX : job.shape_places()};
}

} // namespace

std::vector<Applicant> list_of_one(Applicant applicant) {
    std::vector<Applicant> applicants;
    applicants.push_back(std::move(applicant));
    return applicants;
}

void refuse_job(Calls& calls, History& history, const Applicant& applicant, const Refusal& refusal) {
    const auto* reason = refusal.what();
    const auto group = in_quotes(applicant.group);
    // The refusal is stored, because a retry of the call might otherwise start a gathering that no other job will join.
    calls.answer_once(applicant.call,
                      refusal.with_message(fmt::format("cannot join group {}: {}", group, reason)).body());
    history.record(v1::Event::JOB_REFUSED, applicant.group,
                   fmt::format("group {}: refused {}: {}", group, describe(applicant.member), reason));
}

void WaitingRoom::enter(Applicant applicant) {
    const auto size_before = size();
    place(std::move(applicant));
    if (size() <= size_before) {
        reconsider_contenders();
    }
    changed();
}

void WaitingRoom::withdraw(CallId call, const std::string& how) {
    changed();
    contenders_.erase(call);
    if (!places_.contains(call)) {
        return;
    }
    const auto gone = remove(call);
    history_.record(
        v1::Event::JOB_WITHDREW, gone.group,
        fmt::format("group {}: {} {}, which frees its place", in_quotes(gone.group), describe(gone.member), how));
    reconsider_contenders();
}

void WaitingRoom::place(Applicant applicant) {
    const auto& job = applicant.member.job;
    while (const auto other = find_other_run(job)) {
        const auto& run = places_.at(*other).applicant.member;
        if (run.job.restarts() > job.restarts()) {
            refuse(applicant, "the scheduler has requeued this job, and its later run waits as " + describe(run));
            return;
        }
        refuse(remove(*other), "the scheduler has requeued this job, and its later run has taken its place");
    }
    while (const auto conflict = find_conflict(applicant)) {
        // After a restart jobs come back in any order; the one that was there first keeps its place.
        constexpr std::int64_t clock_slack_ms = 1000;
        const auto rival_arrived = places_.at(conflict->rival).applicant.member.arrived_ms;
        if (!context_.just_started() || applicant.member.arrived_ms + clock_slack_ms > rival_arrived) {
            contend(std::move(applicant), *conflict);
            return;
        }
        const auto rival = remove(conflict->rival);
        const auto reason = disagreement(applicant.terms, applicant.member, rival.terms, rival.member.job);
        refuse(rival, reason.empty() ? clash(applicant.member, rival.member.job) : reason);
    }
    if (ranks_ + job.ranks() > limits::group_ranks) {
        refuse_job(calls_, history_, applicant,
                   {v1::Error::LIMIT, fmt::format("the number of its ranks would be {}; the limit is {}",
                                                  ranks_ + job.ranks(), limits::group_ranks)});
        return;
    }
    seat(std::move(applicant));
}

std::optional<CallId> WaitingRoom::find_other_run(const v1::Job& job) const {
    // All waiting calls of one batch job belong to the same run of it, so it is enough to look at the first.
    const auto found = by_run_.lower_bound({job.scheduler_job(), 0, {}});
    if (job.scheduler_job().empty() || found == by_run_.end()) {
        return std::nullopt;
    }
    const auto& [name, restarts, call] = *found;
    return name == job.scheduler_job() && restarts != job.restarts() ? std::optional(call) : std::nullopt;
}

std::optional<WaitingRoom::Conflict> WaitingRoom::find_conflict(const Applicant& newcomer) const {
    if (places_.empty()) {
        return std::nullopt;
    }
    const auto& first = arrival(0);
    if (auto reason = disagreement(first.terms, first.member, newcomer.terms, newcomer.member.job); !reason.empty()) {
        return Conflict{first.call, std::move(reason)};
    }
    const auto twice = places_.lower_bound({newcomer.call.lease, 0});
    if (twice != places_.end() && twice->first.lease == newcomer.call.lease) {
        return Conflict{twice->first, "this client waits for it already"};
    }
    const auto& job = newcomer.member.job;
    const auto with = [&](CallId rival) { return Conflict{rival, clash(places_.at(rival).applicant.member, job)}; };
    if (const auto index = claimed_index(newcomer); index && by_index_.contains(*index)) {
        return with(by_index_.at(*index));
    }
    if (by_mpi_job_.contains(job.mpi_job())) {
        return with(by_mpi_job_.at(job.mpi_job()));
    }
    return std::nullopt;
}

void WaitingRoom::seat(Applicant applicant) {
    const auto call = applicant.call;
    auto& place = places_.emplace(call, Place{std::move(applicant), ++arrivals_}).first->second;
    const auto& member = place.applicant.member;
    const auto& name = place.applicant.group;
    const auto& job = member.job;
    by_arrival_.emplace(std::pair(member.arrived_ms, place.sequence), call);
    by_run_.emplace(job.scheduler_job(), job.restarts(), call);
    if (const auto index = claimed_index(place.applicant)) {
        by_index_.emplace(*index, call);
    }
    if (!job.mpi_job().empty()) {
        by_mpi_job_.emplace(job.mpi_job(), call);
    }
    ++by_shape_[shape_and_places(job)];
    ranks_ += job.ranks();
    history_.record(
        v1::Event::JOB_ARRIVED, name,
        fmt::format("group {}: {} arrived with {}, {}", in_quotes(name), describe(member), counted(job.ranks(), "rank"),
                    place.applicant.stands_by ? "and stands by"
                                              : fmt::format("{} of {}", size(), place.applicant.terms.jobs)));
    if (roll_called_) {
        ask(place);
    }
}

Applicant WaitingRoom::remove(CallId call) {
    auto place = std::move(places_.extract(call).mapped());
    const auto& job = place.applicant.member.job;
    by_arrival_.erase({place.applicant.member.arrived_ms, place.sequence});
    by_run_.erase({job.scheduler_job(), job.restarts(), call});
    if (const auto index = claimed_index(place.applicant)) {
        by_index_.erase(*index);
    }
    by_mpi_job_.erase(job.mpi_job());
    if (--by_shape_.at(shape_and_places(job)) == 0) {
        by_shape_.erase(shape_and_places(job));
    }
    ranks_ -= job.ranks();
    confirmed_ -= place.confirmed ? 1 : 0;
    return std::move(place.applicant);
}

void WaitingRoom::contend(Applicant applicant, const Conflict& conflict) {
    const auto call = applicant.call;
    auto question = leases_.ask(conflict.rival.lease, [this, call, reason = conflict.reason] {
        refuse(contenders_.extract(call).mapped().applicant, reason);
    });
    contenders_.emplace(call, Place{.applicant = std::move(applicant), .question = std::move(question)});
}

void WaitingRoom::reconsider_contenders() {
    std::vector<Applicant> waiting;
    for (auto& [call, contender] : std::exchange(contenders_, {})) {
        waiting.push_back(std::move(contender.applicant));
    }
    std::ranges::stable_sort(waiting, {}, [](const Applicant& one) { return one.member.arrived_ms; });
    for (auto& applicant : waiting) {
        place(std::move(applicant));
    }
}

void WaitingRoom::refuse(const Applicant& applicant, const std::string& reason) {
    refuse_job(calls_, history_, applicant, {v1::Error::MISMATCH, reason});
}

void WaitingRoom::changed() {
    if (!change_alarm_.pending()) {
        change_alarm_ = context_.agenda.after({}, on_change_);
    }
}

void WaitingRoom::ask(Place& place) {
    place.question = leases_.ask(place.applicant.call.lease, [this, &place] {
        place.confirmed = true;
        ++confirmed_;
        changed();
    });
}

void WaitingRoom::call_roll() {
    if (!roll_called_) {
        roll_called_ = context_.now();
        arrivals_before_roll_ = arrivals_;
        for (auto& [call, place] : places_) {
            ask(place);
        }
    }
}

void WaitingRoom::end_roll_call() {
    if (std::exchange(roll_called_, std::nullopt)) {
        for (auto& [call, place] : places_) {
            place.confirmed = false;
            place.question = {};
        }
        confirmed_ = 0;
        roll_repeated_ = false;
    }
}

std::size_t WaitingRoom::count_fitting(FilledShapes filled) const {
    std::size_t count = 0;
    for (const auto& [kind, waiting] : by_shape_) {
        auto& taken = filled[kind.first];
        const auto fitting = std::min(waiting, kind.second - std::min(taken, kind.second));
        taken += fitting;
        count += fitting;
    }
    return count;
}

std::vector<Applicant> WaitingRoom::take_confirmed(std::size_t count, FilledShapes filled) {
    count == 0 ? end_roll_call() : call_roll();
    if (count == 0 || confirmed_ < count) {
        return {};
    }
    std::vector<CallId> chosen;
    for (auto next = by_arrival_.begin(); next != by_arrival_.end() && chosen.size() < count; ++next) {
        const auto& place = places_.at(next->second);
        if (const auto [shape, places] = shape_and_places(place.applicant.member.job);
            place.confirmed && filled[shape] < places) {
            ++filled[shape];
            chosen.push_back(next->second);
        }
    }
    if (chosen.size() < count) {
        return {};
    }
    // A slow roll call is repeated only once, so that a server under load still seals.
    const bool is_stale =
        roll_called_ && !roll_repeated_ && context_.now() - *roll_called_ > context_.settings.heartbeat();
    // All must have confirmed after the last of them came, and none may have lost its stream since.
    const auto needs_new_roll_call = [&](CallId call) {
        return places_.at(call).sequence > arrivals_before_roll_ || leases_.stream_of(call.lease) == 0;
    };
    if (is_stale || std::ranges::any_of(chosen, needs_new_roll_call)) {
        end_roll_call();
        call_roll();
        roll_repeated_ = is_stale;
        return {};
    }
    std::vector<Applicant> taken;
    taken.reserve(chosen.size());
    for (const auto call : chosen) {
        taken.push_back(remove(call));
    }
    end_roll_call();
    std::ranges::stable_sort(taken, ranks_before, &Applicant::member);
    return taken;
}

std::vector<Applicant> WaitingRoom::take_all() {
    std::vector<Applicant> taken;
    while (!by_arrival_.empty()) {
        taken.push_back(remove(by_arrival_.begin()->second));
    }
    for (auto& [call, contender] : std::exchange(contenders_, {})) {
        taken.push_back(std::move(contender.applicant));
    }
    return taken;
}

const Applicant& WaitingRoom::arrival(std::size_t earlier) const {
    return places_.at(std::next(by_arrival_.begin(), static_cast<std::ptrdiff_t>(earlier))->second).applicant;
}

std::vector<const Member*> WaitingRoom::in_rank_order() const {
    std::vector<const Member*> members;
    for (const auto& [order, call] : by_arrival_) {
        members.push_back(&places_.at(call).applicant.member);
    }
    std::ranges::stable_sort(members, [](const auto* left, const auto* right) { return ranks_before(*left, *right); });
    return members;
}

} // namespace rdv::core
