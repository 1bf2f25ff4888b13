#include "server/core/steps/spawns.h"

#include <fmt/core.h>

#include "server/core/groups/group_status.h"
#include "server/core/steps/room.h"
#include "support/text.h"

namespace rdv::core {
namespace {

using HostNames = google::protobuf::RepeatedPtrField<std::string>;

/// A member that can be given ranks, and how many it has, including those that this spawn has placed so far.
struct Load {
    Member* member = nullptr;
    std::uint32_t ranks = 0;
};

std::vector<Load> loads_in(const Group& group) {
    std::vector<Load> loads;
    for (auto* member : group.places) {
        if (group.is_active(*member) && member->interrupted_by == 0 && member->contact == Member::Contact::heard &&
            !group.is_done_with(*member)) {
            loads.push_back({member, busy_slots(*member)});
        }
    }
    return loads;
}

std::vector<Load*> loads_on(const Group& group, std::vector<Load>& loads, const HostNames& hosts) {
    for (const auto& host : hosts) {
        if (std::ranges::none_of(loads, [&](const Load& load) { return is_on(*load.member, host); })) {
            throw Refusal(v1::Error::NOT_FOUND, no_member_on(group, host));
        }
    }
    std::vector<Load*> chosen;
    for (auto& load : loads) {
        if (hosts.empty() || std::ranges::any_of(hosts, [&](const auto& host) { return is_on(*load.member, host); })) {
            chosen.push_back(&load);
        }
    }
    if (chosen.empty()) {
        throw Refusal(v1::Error::NOT_FOUND, fmt::format("all jobs of {} have been told to end", title_of(group)));
    }
    return chosen;
}

/// Returns how many of `ranks` each member gets. Free slots are filled first. Each further rank goes to the member that
/// has the fewest beyond its slots, so that the round robin continues from one spawn to the next.
std::vector<std::uint32_t> distribute_ranks(const std::vector<Load*>& loads, std::uint32_t ranks) {
    std::vector<std::uint32_t> counts;
    std::set<std::pair<std::uint32_t, std::size_t>> by_excess;
    std::uint64_t room = 0;
    for (const auto* load : loads) {
        const auto slots = load->member->slots();
        const auto taken = std::min(ranks, slots - std::min(slots, load->ranks));
        const auto excess = load->ranks - std::min(slots, load->ranks);
        by_excess.emplace(excess, counts.size());
        counts.push_back(taken);
        ranks -= taken;
        room += most_ranks_beyond_slots - std::min(excess, most_ranks_beyond_slots);
    }
    if (ranks > room) {
        throw Refusal(v1::Error::LIMIT,
                      fmt::format("{} would find no free slot, and a job takes at most {} ranks beyond its slots; "
                                  "spawn fewer, or give the group more jobs or slots",
                                  counted(ranks, "rank"), most_ranks_beyond_slots));
    }
    for (; ranks > 0; --ranks) {
        auto least = by_excess.extract(by_excess.begin());
        ++least.value().first;
        ++counts[least.value().second];
        by_excess.insert(std::move(least));
    }
    return counts;
}

/// Ranks are numbered app by app, so a member gets several shares where apps take turns between hosts.
std::vector<Share> place_spawned(const Group& group, const v1::Order& order) {
    auto loads = loads_in(group);
    std::vector<Share> shares;
    for (auto app = order.apps().begin(); app != order.apps().end();) {
        const auto& hosts = app->hosts();
        std::uint32_t ranks = 0;
        for (; app != order.apps().end() && std::ranges::equal(app->hosts(), hosts); ++app) {
            ranks += app->ranks();
        }
        const auto chosen = loads_on(group, loads, hosts);
        for (std::size_t index = 0; const auto count : distribute_ranks(chosen, ranks)) {
            auto& load = *chosen[index++];
            load.ranks += count;
            if (!shares.empty() && shares.back().member == load.member) {
                shares.back().ranks += count;
            } else if (count > 0) {
                shares.push_back({load.member, count});
            }
        }
    }
    return shares;
}

} // namespace

void Spawns::spawn(const v1::Request& request) {
    constexpr std::size_t most_hosts = 4096;
    const auto& order = request.start_step().order();
    check_order(order);
    std::size_t hosts = 0;
    for (const auto& app : order.apps()) {
        hosts += static_cast<std::size_t>(app.hosts_size());
    }
    check_limit("the number of hosts that a spawn names", hosts, most_hosts);
    auto& group = steps_.require_running(order.parent(), request.lease()).first;
    const auto shares = awaits_job(group, order) ? std::vector<Share>{} : place_spawned(group, order);
    auto& step = steps_.enqueue(group, order, request.lease());
    if (!shares.empty()) {
        steps_.start(group, step, shares);
    }
    v1::Reply reply;
    *reply.mutable_step() = status_of(step);
    calls_.answer_once(id_of(request), to_body(reply));
}

void Spawns::review(Group& group) {
    for (const auto number : std::set(group.queued_spawns)) {
        auto& step = group.steps.at(number);
        try {
            if (!awaits_job(group, step.plan.order())) {
                steps_.start(group, step, place_spawned(group, step.plan.order()));
            }
        } catch (const Refusal& refusal) {
            steps_.fail(group, step, failure_of(v1::Failure::CANCELLED, refusal.what()));
        }
    }
}

bool Spawns::awaits_job(const Group& group, const v1::Order& order) const {
    if (!group.may_respawn()) {
        return false;
    }
    std::uint64_t free_slots = 0;
    for (const auto& load : loads_in(group)) {
        free_slots += load.member->slots() - std::min(load.member->slots(), load.ranks);
    }
    const auto* submission = submissions_.open_for(group.name);
    const bool is_supplied =
        submission != nullptr && !submission->scheduler().empty() && group.has_submission(submission->id());
    // MPI may notice a crashed host before the server is sure of it.
    const bool is_one_in_doubt = std::ranges::any_of(group.places, [&](const Member* member) {
        return group.is_active(*member) && (member->interrupted_by != 0 || leases_.is_out_of_contact(member->lease));
    });
    return free_slots < ranks_in(order) &&
           (is_one_in_doubt || (group.open_places() > 0 && (is_supplied || admissions_.is_seating(group))));
}

} // namespace rdv::core
