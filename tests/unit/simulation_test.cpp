// Seeded histories of calls, lost replies, deaths, cuts and crashes of the server, checked against the
// guarantees that docs/guarantees.md names. A failure prints its seed and its transcript.
#include <random>
#include <set>

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "tests/unit/world.h"

namespace rdv::test {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr unsigned histories = 300;
#else
constexpr unsigned histories = 10'000;
#endif
constexpr int steps_per_history = 50;
constexpr std::uint32_t fence_size = 2;
constexpr std::uint32_t group_size = 3;

/// How often the histories reached the situations that the guarantees are about.
struct Coverage {
    std::size_t releases = 0;
    std::size_t seats = 0;
    std::size_t takes = 0;
    std::size_t repeated_answers = 0;
};

class History {
public:
    History(unsigned seed, Coverage& coverage) : random_(seed), coverage_(coverage) {
        world_.by_hand = true;
        world_.on_reply = [this](const core::Delivery& delivery, const v1::Reply& reply) { observe(delivery, reply); };
    }

    void run() {
        for (step_ = 1; step_ <= steps_per_history; ++step_) {
            take_a_step();
        }
        calm_down();
        check_no_waiter_left_behind();
        check_nothing_acknowledged_is_lost();
        check_memory_is_back();
    }

    [[nodiscard]] std::string state() const { return world_.core->status().DebugString(); }

    std::string transcript;

private:
    static void guarantee(const char* name, bool holds) {
        if (!holds) {
            throw std::logic_error(std::string("broken guarantee: ") + name);
        }
    }

    std::uint32_t pick(std::size_t choices) { return static_cast<std::uint32_t>(random_() % choices); }

    void note(const Client& client, const std::string& what) {
        transcript += fmt::format("{}: client {} {}\n", step_, client.lease, what);
    }

    void take_a_step() {
        if (alive_.size() < 4) {
            alive_.push_back(&world_.client(fmt::format("node{}", pick(4))));
        }
        auto& client = *alive_[pick(alive_.size())];
        const auto choice = pick(100);
        if (choice < 40) {
            make_a_call(client);
        } else if (choice < 72) {
            transcript += "commit and read\n";
            world_.commit();
            std::ranges::for_each(alive_, [this](Client* reader) { pick(4) != 0 ? reader->read() : void(); });
        } else if (choice < 82) {
            note(client, "reconnects");
            client.connect();
        } else if (choice < 86) {
            const bool is_clean = pick(2) == 0;
            note(client, is_clean ? "exits" : "is killed");
            gone_at_[client.lease] = step_;
            std::erase(alive_, &client);
            is_clean ? client.exit() : client.disconnect();
        } else if (choice < 88) {
            note(client, "is cut off");
            client.silent = true;
        } else if (choice < 94) {
            transcript += "the server crashes\n";
            world_.crash();
            std::ranges::for_each(alive_, [this](Client* back) { pick(5) != 0 ? back->connect() : void(); });
        } else {
            const auto seconds = pick(4) == 0 ? 35s : 1s;
            transcript += fmt::format("{} s pass\n", seconds.count());
            note_who_may_lose_a_lease();
            world_.pass(seconds);
        }
    }

    /// The server keeps answers only for a lease, so a client that loses its lease starts afresh.
    void note_who_may_lose_a_lease() {
        for (const auto* client : alive_) {
            if (client->silent || client->stream == 0) {
                std::ranges::for_each(client->open, [&](const auto& call) {
                    orphaned_.insert({client->lease, call.first});
                });
            }
        }
    }

    void make_a_call(Client& client) {
        const core::CallId call{client.lease, client.last_id + 1};
        const auto token = fmt::format("{}.{}", call.lease, call.id);
        v1::Request request;
        request.set_timeout_ms(pick(6) == 0 ? 20'000 : 0);
        const auto choice = pick(10);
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
            fence.set_queue(pick(2) == 0);
            fence.add_entries()->set_data(token);
            fence.mutable_entries(0)->set_rank(pick(fence_size));
        } else if (const auto seat = seats_of_.find(client.lease); seat == seats_of_.end()) {
            auto& join = *request.mutable_join_group();
            join.set_name("group");
            join.set_jobs(pick(12) == 0 ? group_size + 1 : group_size);
            join.mutable_job()->set_ranks(1 + pick(3));
            if (pick(2) == 0) {
                join.mutable_job()->set_index(pick(5));
            }
        } else if (choice < 8) {
            request.mutable_await_group_end()->set_group_id(seat->second);
        } else {
            request.mutable_leave_group()->set_group_id(seat->second);
            seats_of_.erase(seat);
        }
        note(client,
             fmt::format("makes call {} with operation {}", call.id, static_cast<int>(request.operation_case())));
        made_[call] = {request, step_};
        tokens_[token] = call;
        first_sent_on_[call] = client.stream;
        client.call(request);
    }

    void observe(const core::Delivery& delivery, const v1::Reply& reply) {
        const auto call = delivery.call;
        const auto& request = made_.at(call).first;
        // An answer can cross the call's repeat on a new stream, and then goes out again.
        const auto [first, is_first] = answered_on_.try_emplace({delivery.stream, call}, *delivery.body);
        guarantee("one answer per call",
                  is_first || (first->second == *delivery.body && delivery.stream != first_sent_on_.at(call)));
        // A success has changed something, so no retry may get anything else.
        if (const auto earlier = successes_.find(call); earlier != successes_.end() && !orphaned_.contains(call)) {
            guarantee("one answer per call", earlier->second == *delivery.body);
            ++coverage_.repeated_answers;
            return;
        }
        if (reply.has_error()) {
            return;
        }
        successes_[call] = *delivery.body;
        if (request.has_enter_fence()) {
            observe_release(call, reply);
        } else if (request.has_join_group()) {
            observe_seat(call, request.join_group(), reply.seat());
        } else if (request.has_lookup()) {
            const auto taker = takers_.emplace(reply.value(), call).first->second;
            guarantee("one reader per taken value", taker == call || orphaned_.contains(tokens_.at(reply.value())));
            ++coverage_.takes;
        } else if (request.publish().name().starts_with("kept")) {
            acknowledged_.insert(request.publish().name());
        }
    }

    void observe_release(core::CallId call, const v1::Reply& reply) {
        const auto data = entries(reply);
        guarantee("no early release", data.size() == fence_size);
        bool has_own = false;
        for (std::uint32_t rank = 0; rank < fence_size; ++rank) {
            guarantee("no early release", tokens_.contains(data[rank]));
            const auto entrant = tokens_.at(data[rank]);
            guarantee("no early release", made_.at(entrant).first.enter_fence().entries(0).rank() == rank);
            const auto& first_release = released_in_.emplace(entrant, data).first->second;
            guarantee("an entry counts once", first_release == data || orphaned_.contains(entrant));
            has_own = has_own || entrant == call;
        }
        guarantee("no early release", has_own);
        ++coverage_.releases;
    }

    void observe_seat(core::CallId call, const v1::JoinGroup& join, const v1::Seat& seat) {
        std::vector<std::uint32_t> ranks;
        for (const auto& run : seat.layout()) {
            ranks.insert(ranks.end(), run.jobs(), run.ranks());
        }
        guarantee("no early release", ranks.size() == join.jobs());
        guarantee("unique ranks", ranks.at(seat.position()) == join.job().ranks());
        guarantee("unique ranks", layouts_.emplace(seat.group_id(), ranks).first->second == ranks);
        guarantee("unique ranks",
                  holders_.emplace(std::pair(seat.group_id(), seat.position()), call).first->second == call);
        const auto status = world_.core->status("group");
        if (status.groups(0).id() == seat.group_id()) {
            for (const auto& member : status.groups(0).members()) {
                const auto gone = gone_at_.find(member.client().pid());
                guarantee("nobody who had gone is in a roster",
                          gone == gone_at_.end() || gone->second > made_.at(call).second);
            }
        }
        seats_of_[call.lease] = seat.group_id();
        ++coverage_.seats;
    }

    void calm_down() {
        transcript += "all is well from here on\n";
        world_.by_hand = false;
        for (auto* client : alive_) {
            client->connect();
        }
        world_.pass(world_.settings.lease + 1s);
    }

    void check_no_waiter_left_behind() {
        const auto status = world_.core->status();
        std::size_t open = 0;
        for (const auto* client : alive_) {
            for (const auto& [id, call] : client->open) {
                const auto& request = call.first;
                guarantee("no waiter left behind",
                          request.timeout_ms() == 0 && !request.has_publish() && !request.has_leave_group());
                guarantee("no waiter left behind",
                          !request.has_lookup() ||
                              std::ranges::count(status.names(), "parcel", &v1::NameStatus::name) == 0);
                ++open;
            }
        }
        // A member that died unheard keeps its lease, and its calls, until its silence counts as a death.
        const bool has_silent_members = status.leases() > alive_.size();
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
        world_.on_reply = {};
        auto& janitor = world_.client();
        const auto status = world_.core->status();
        for (const auto& name : status.names()) {
            acknowledged_.erase(name.name());
            v1::Request request;
            request.mutable_unpublish()->set_name(name.name());
            janitor.call(request);
        }
        guarantee("nothing acknowledged is lost", acknowledged_.empty());
        janitor.exit();
    }

    void check_memory_is_back() {
        std::ranges::for_each(alive_, &Client::exit);
        for (int week = 0; week < 3; ++week) {
            world_.core->advance_to(world_.now += std::chrono::days(8));
        }
        world_.commit();
        const auto status = world_.core->status();
        guarantee("memory back to where it began", status.held_bytes() == 0 && status.leases() == 0 &&
                                                       status.groups().empty() && world_.disk.empty() &&
                                                       !world_.core->next_alarm());
    }

    std::mt19937 random_;
    Coverage& coverage_;
    World world_;
    int step_ = 0;
    std::vector<Client*> alive_;
    std::map<core::LeaseId, int> gone_at_;
    std::map<core::LeaseId, std::uint64_t> seats_of_;
    std::map<core::CallId, std::pair<v1::Request, int>> made_;
    std::map<std::string, core::CallId> tokens_;
    std::set<core::CallId> orphaned_;
    std::map<core::CallId, core::StreamId> first_sent_on_;
    std::map<std::pair<core::StreamId, core::CallId>, std::string> answered_on_;
    std::map<core::CallId, std::string> successes_;
    std::map<std::string, core::CallId> takers_;
    std::map<core::CallId, std::vector<std::string>> released_in_;
    std::map<std::uint64_t, std::vector<std::uint32_t>> layouts_;
    std::map<std::pair<std::uint64_t, std::uint32_t>, core::CallId> holders_;
    std::set<std::string> acknowledged_;
};

TEST_CASE("the guarantees hold in seeded histories of retries, deaths and crashes") {
    Coverage coverage;
    for (unsigned seed = 1; seed <= histories; ++seed) {
        History history(seed, coverage);
        try {
            history.run();
        } catch (const std::exception& error) {
            FAIL(fmt::format("seed {}: {}\n{}", seed, error.what(), history.transcript + history.state()));
        }
    }
    CHECK(coverage.releases > histories);
    CHECK(coverage.seats > histories / 4);
    CHECK(coverage.takes > histories / 4);
    CHECK(coverage.repeated_answers > histories / 4);
}

} // namespace
} // namespace rdv::test
