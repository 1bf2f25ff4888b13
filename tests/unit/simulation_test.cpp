// Seeded histories of names, fences, pairings and growing groups, through lost replies, deaths, cuts and crashes of
// the server, checked against the guarantees that docs/reference/guarantees.md names.
#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "tests/unit/simulation.h"
#include "tests/unit/world.h"

namespace rdv::simulation {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr unsigned call_histories = 300;
#else
constexpr unsigned call_histories = 2000;
#endif
constexpr int moves_per_history = 70;
constexpr std::uint32_t fence_size = 2;
constexpr std::uint32_t group_size = 3;

/// How often the histories reached the situations that the guarantees are about.
struct CallCoverage {
    std::size_t releases = 0;
    std::size_t seats = 0;
    std::size_t late_seats = 0;
    std::size_t takes = 0;
    std::size_t pairings = 0;
    std::size_t repeated_answers = 0;
};

class CallHistory {
public:
    CallHistory(Cluster& cluster, CallCoverage& coverage)
        : cluster_(cluster), coverage_(coverage), grows_(cluster.one_in(2)) {
        cluster.on_reply = [this](const core::Delivery& delivery, const v1::Reply& reply) { observe(delivery, reply); };
        cluster.on_gone = [this](const Process& process) { gone_at_[process.lease] = move_; };
        // The server keeps answers only for a lease, so a client that loses its lease starts afresh.
        cluster.on_absent = [this](const Process& process) {
            for (const auto& [id, request] : process.open_calls) {
                orphaned_.insert({process.lease, id});
            }
        };
    }

    void run() {
        for (move_ = 1; move_ <= moves_per_history; ++move_) {
            make_a_move();
        }
        cluster_.calm_down();
        check_no_waiter_left_behind();
        check_nothing_acknowledged_is_lost();
        cluster_.check_memory_is_back();
    }

private:
    struct Made {
        v1::Request request;
        int move = 0;
        core::StreamId stream = 0;
    };

    std::uint32_t pick(std::size_t choices) { return cluster_.pick(choices); }

    void make_a_move() {
        if (cluster_.living().size() < 4) {
            cluster_.start_process();
        }
        const auto living = cluster_.living();
        if (const auto choice = pick(100); choice < 40) {
            make_a_call(*living[pick(living.size())]);
        } else if (choice < 75) {
            cluster_.make_progress();
        } else {
            cluster_.cause_trouble();
        }
    }

    void make_a_call(Process& process) {
        const core::CallId call{process.lease, process.next_call()};
        const auto token = fmt::format("{}.{}", call.lease, call.id);
        v1::Request request;
        request.set_timeout_ms(pick(6) == 0 ? 20'000 : 0);
        const auto choice = pick(12);
        if (choice < 2) {
            auto& publish = *request.mutable_publish();
            publish.set_name(choice == 0 ? "kept " + token : "parcel");
            publish.set_value(token);
            publish.set_persistent(choice == 0 || pick(2) == 0);
        } else if (choice < 3) {
            request.mutable_lookup()->set_name("parcel");
            request.mutable_lookup()->set_wait(true);
            request.mutable_lookup()->set_take(true);
        } else if (choice < 6) {
            auto& fence = *request.mutable_enter_fence();
            fence.set_name("fence");
            fence.set_size(fence_size);
            fence.add_entries()->set_data(token);
            fence.mutable_entries(0)->set_rank(pick(fence_size));
        } else if (choice < 8) {
            request.mutable_pair()->set_place("port");
            request.mutable_pair()->set_accepts(choice == 6);
            request.mutable_pair()->set_offer(token);
        } else {
            ask_of_group(process, request);
        }
        cluster_.note(process, fmt::format("makes call {} with operation {}", call.id, int{request.operation_case()}));
        made_[call] = {request, move_, process.stream()};
        tokens_[token] = call;
        process.call(request);
        if (pick(4) != 0) {
            process.flush();
        }
    }

    void ask_of_group(const Process& process, v1::Request& request) {
        const auto seat = seats_of_.find(process.lease);
        if (seat == seats_of_.end()) {
            auto& join = *request.mutable_join_group();
            join.set_name("group");
            join.set_jobs(pick(12) == 0 ? group_size + 1 : group_size);
            join.set_growable(grows_);
            join.set_min_jobs(grows_ ? 1 : 0);
            join.mutable_job()->set_ranks(1 + pick(3));
            if (pick(2) == 0) {
                join.mutable_job()->set_index(pick(5));
            }
        } else if (grows_ && pick(4) != 0) {
            request.mutable_admit_late_jobs()->set_group_id(seat->second);
        } else if (pick(2) == 0) {
            request.mutable_await_group_end()->set_group_id(seat->second);
        } else {
            request.mutable_leave_group()->set_group_id(seat->second);
            seats_of_.erase(seat);
        }
    }

    void observe(const core::Delivery& delivery, const v1::Reply& reply) {
        const auto call = delivery.call;
        const auto& made = made_.at(call);
        const auto& request = made.request;
        const auto answer = reply.SerializeAsString();
        // An answer can cross the call's repeat on a new stream, and then goes out again.
        const auto [first, is_first] = answered_on_.try_emplace({delivery.stream, call}, answer);
        guarantee("one answer per call", is_first || (first->second == answer && delivery.stream != made.stream));
        // A success has changed something, so no retry may get anything else.
        if (const auto earlier = successes_.find(call); earlier != successes_.end() && !orphaned_.contains(call)) {
            guarantee("one answer per call", earlier->second == answer);
            ++coverage_.repeated_answers;
            return;
        }
        if (reply.has_error()) {
            return;
        }
        successes_[call] = answer;
        if (request.has_enter_fence()) {
            observe_release(call, reply);
        } else if (request.has_pair()) {
            observe_pairing(call, reply.partner());
        } else if (request.has_join_group()) {
            observe_seat(call, request.join_group(), reply.seat());
        } else if (request.has_admit_late_jobs()) {
            observe_layout(reply.seat());
        } else if (request.has_lookup()) {
            const auto taker = takers_.emplace(reply.value(), call).first->second;
            guarantee("one reader per taken value", taker == call || orphaned_.contains(tokens_.at(reply.value())));
            ++coverage_.takes;
        } else if (request.publish().name().starts_with("kept")) {
            acknowledged_.insert(request.publish().name());
        }
    }

    void observe_release(core::CallId call, const v1::Reply& reply) {
        const auto data = test::entries(reply);
        guarantee("no early release", data.size() == fence_size);
        bool has_own = false;
        for (std::uint32_t rank = 0; rank < fence_size; ++rank) {
            guarantee("no early release", tokens_.contains(data[rank]));
            const auto entrant = tokens_.at(data[rank]);
            guarantee("no early release", made_.at(entrant).request.enter_fence().entries(0).rank() == rank);
            const auto& first_release = released_in_.emplace(entrant, data).first->second;
            guarantee("an entry counts once", first_release == data || orphaned_.contains(entrant));
            has_own = has_own || entrant == call;
        }
        guarantee("no early release", has_own);
        ++coverage_.releases;
    }

    void observe_pairing(core::CallId call, const v1::Partner& partner) {
        const auto other = tokens_.at(partner.offer());
        guarantee("one partner each", other.lease == partner.lease() && made_.at(other).request.pair().accepts() !=
                                                                            made_.at(call).request.pair().accepts());
        for (const auto& [one, its_partner] : {std::pair(call, other), std::pair(other, call)}) {
            guarantee("one partner each",
                      partners_.emplace(one, its_partner).first->second == its_partner || orphaned_.contains(one));
        }
        guarantee("one partner each", !had_gone(other.lease, call));
        ++coverage_.pairings;
    }

    [[nodiscard]] bool had_gone(core::LeaseId lease, core::CallId before) const {
        const auto gone = gone_at_.find(lease);
        return gone != gone_at_.end() && gone->second <= made_.at(before).move;
    }

    /// Returns each job's ranks. A group that grows keeps the places that it has.
    std::vector<std::uint32_t> observe_layout(const v1::Seat& seat) {
        std::vector<std::uint32_t> ranks;
        for (const auto& run : seat.layout()) {
            ranks.insert(ranks.end(), run.jobs(), run.ranks());
        }
        auto& known = layouts_[seat.group_id()];
        const auto [in_ranks, in_known] = std::ranges::mismatch(ranks, known);
        guarantee("unique ranks", in_ranks == ranks.end() || in_known == known.end());
        if (ranks.size() > known.size()) {
            known = ranks;
        }
        return ranks;
    }

    void observe_seat(core::CallId call, const v1::JoinGroup& join, const v1::Seat& seat) {
        const auto ranks = observe_layout(seat);
        guarantee("no early release", grows_ ? ranks.size() <= join.jobs() : ranks.size() == join.jobs());
        guarantee("unique ranks", ranks.at(seat.position()) == join.job().ranks());
        guarantee("unique ranks",
                  holders_.emplace(std::pair(seat.group_id(), seat.position()), call).first->second == call);
        const auto status = cluster_.status("group");
        if (const auto& group = status.groups(0); group.id() == seat.group_id() && seat.first_admitted() == 0) {
            for (int position = 0; position < std::ssize(ranks); ++position) {
                guarantee("nobody who had gone is in a roster",
                          !had_gone(group.members(position).client().pid(), call));
            }
        }
        seats_of_[call.lease] = seat.group_id();
        ++(seat.first_admitted() == 0 ? coverage_.seats : coverage_.late_seats);
    }

    void check_no_waiter_left_behind() {
        const auto status = cluster_.status();
        const auto living = cluster_.living();
        std::size_t open = 0;
        std::set<bool> waiting_sides;
        for (const auto* process : living) {
            for (const auto& [id, request] : process->open_calls) {
                guarantee("no waiter left behind", request.timeout_ms() == 0 && !request.has_publish() &&
                                                       !request.has_leave_group() && !request.has_admit_late_jobs());
                guarantee("no waiter left behind",
                          !request.has_lookup() ||
                              std::ranges::count(status.names(), "parcel", &v1::NameStatus::name) == 0);
                if (request.has_pair()) {
                    waiting_sides.insert(request.pair().accepts());
                }
                ++open;
            }
        }
        guarantee("no waiter left behind", waiting_sides.size() < 2);
        // A member that died unheard keeps its lease, and its calls, until its silence counts as a death.
        const bool has_silent_members = status.leases() > living.size();
        guarantee("no waiter left behind",
                  has_silent_members ? status.waiting_calls() >= open : status.waiting_calls() == open);
        for (const auto& fence : status.fences()) {
            guarantee("no waiter left behind", fence.arrived() < fence.size());
        }
        for (const auto& group : status.groups()) {
            const bool is_complete = static_cast<std::uint32_t>(group.members_size()) >= group.jobs();
            guarantee("no waiter left behind", group.state() != v1::GroupStatus::GATHERING || !is_complete);
        }
    }

    void check_nothing_acknowledged_is_lost() {
        cluster_.on_reply = {};
        auto& janitor = cluster_.start_process();
        const auto status = cluster_.status();
        for (const auto& name : status.names()) {
            acknowledged_.erase(name.name());
            v1::Request request;
            request.mutable_unpublish()->set_name(name.name());
            janitor.call(request);
        }
        guarantee("nothing acknowledged is lost", acknowledged_.empty());
        cluster_.settle();
    }

    Cluster& cluster_;
    CallCoverage& coverage_;
    const bool grows_;
    int move_ = 0;
    std::map<core::LeaseId, int> gone_at_;
    std::map<core::LeaseId, std::uint64_t> seats_of_;
    std::map<core::CallId, Made> made_;
    std::map<std::string, core::CallId> tokens_;
    std::set<core::CallId> orphaned_;
    std::map<std::pair<core::StreamId, core::CallId>, std::string> answered_on_;
    std::map<core::CallId, std::string> successes_;
    std::map<std::string, core::CallId> takers_;
    std::map<core::CallId, core::CallId> partners_;
    std::map<core::CallId, std::vector<std::string>> released_in_;
    std::map<std::uint64_t, std::vector<std::uint32_t>> layouts_;
    std::map<std::pair<std::uint64_t, std::uint32_t>, core::CallId> holders_;
    std::set<std::string> acknowledged_;
};

TEST_CASE("the guarantees hold in seeded histories of retries, deaths and crashes") {
    CallCoverage coverage;
    for_each_seed(call_histories, [&](Cluster& cluster) { CallHistory(cluster, coverage).run(); });
    CHECK(coverage.releases > call_histories);
    CHECK(coverage.seats > call_histories / 4);
    CHECK(coverage.late_seats > call_histories / 50);
    CHECK(coverage.takes > call_histories / 4);
    CHECK(coverage.pairings > call_histories);
    CHECK(coverage.repeated_answers > call_histories / 4);
}

} // namespace
} // namespace rdv::simulation
