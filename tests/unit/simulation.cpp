#include "tests/unit/simulation.h"

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv::simulation {

class Process::FakeConnection : public Connection {
public:
    explicit FakeConnection(Process& process) : process_(process) {}

    void connect() override {}
    [[nodiscard]] bool is_open() const override { return process_.stream_ != 0; }
    [[nodiscard]] bool is_away() const override { return !is_open(); }
    void answer_roll_call() override {}

    void send(const v1::Request& request) override {
        if (is_open()) {
            *process_.outbox_.add_requests() = request;
        }
    }

    void settle(std::uint64_t lease, std::uint64_t id) override {
        if (is_open()) {
            auto& call = *process_.outbox_.add_settled();
            call.set_lease(lease);
            call.set_id(id);
        }
    }

    [[nodiscard]] std::chrono::milliseconds now() const override {
        return process_.cluster_.agenda_.now().time_since_epoch();
    }

    [[nodiscard]] Alarm after(std::chrono::milliseconds delay, std::function<void()> action) override {
        return std::make_shared<core::Alarm>(process_.cluster_.agenda_.after(delay, std::move(action)));
    }

private:
    Process& process_;
};

Process::Process(Cluster& cluster, core::LeaseId its_lease, std::string its_host)
    : lease(its_lease), host(std::move(its_host)), cluster_(cluster), link_([this](Connection::Handlers handlers) {
          handlers_ = std::move(handlers);
          return std::make_unique<FakeConnection>(*this);
      }) {
    v1::Client client;
    client.set_host(host);
    client.set_pid(static_cast<std::uint32_t>(lease));
    client.set_program("app");
    link_.open_lease(lease, client);
    reconnect();
}

std::uint64_t Process::call(v1::Request request, Link::OnReply on_reply) {
    const auto id = ++last_call_;
    const auto on_lease = request.lease() != 0 ? request.lease() : lease;
    request.set_lease(on_lease);
    request.set_id(id);
    open_calls[id] = request;
    link_.call(std::move(request), [this, on_lease, id, on_reply = std::move(on_reply)](const v1::Reply& reply) {
        guarantee("one answer per call", open_calls.erase(id) == 1);
        link_.settle(on_lease, id);
        if (on_reply && !is_dead_) {
            on_reply(reply);
        }
    });
    return id;
}

void Process::flush() {
    if (is_in_contact()) {
        cluster_.core_->receive(stream_, std::exchange(outbox_, {}));
        cluster_.take_effects();
    }
}

bool Process::read() {
    if (!is_in_contact() || (inbox_.empty() && roll_call_ == 0)) {
        return false;
    }
    for (auto& reply : std::exchange(inbox_, {})) {
        handlers_.replied(reply);
    }
    if (roll_call_ != 0) {
        outbox_.set_present(std::exchange(roll_call_, 0));
    }
    if (is_exiting_ && link_.lease_count() == 0) {
        kill();
    }
    return true;
}

void Process::break_stream() {
    if (stream_ == 0) {
        return;
    }
    outbox_.Clear();
    inbox_.clear();
    roll_call_ = 0;
    if (const auto broken = std::exchange(stream_, 0); !is_cut_off) {
        cluster_.core_->stream_broke(broken);
        cluster_.take_effects();
    }
    handlers_.broke();
}

void Process::reconnect() {
    break_stream();
    if (!is_dead_) {
        is_cut_off = false;
        stream_ = ++cluster_.last_stream_;
        handlers_.opened();
    }
}

void Process::exit() {
    if (!std::exchange(is_exiting_, true)) {
        link_.close_lease(lease);
        if (cluster_.on_gone) {
            cluster_.on_gone(*this);
        }
    }
}

void Process::kill() {
    is_dead_ = true;
    if (!std::exchange(is_exiting_, true) && cluster_.on_gone) {
        cluster_.on_gone(*this);
    }
    break_stream();
}

Cluster::Cluster(unsigned seed) : random_(seed) {
    core_ = std::make_unique<core::Core>(settings_, agenda_.now(), 0, disk_);
}

void Cluster::note(const std::string& what) {
    transcript_ += what + "\n";
}

void Cluster::note(const Process& process, const std::string& what) {
    note(fmt::format("process {} {}", process.lease, what));
}

Process& Cluster::start_process() {
    return processes_.emplace_back(*this, processes_.size() + 1, fmt::format("node{}", pick(4)));
}

std::vector<Process*> Cluster::living() {
    std::vector<Process*> found;
    for (auto& process : processes_) {
        if (process.is_alive()) {
            found.push_back(&process);
        }
    }
    return found;
}

void Cluster::make_progress() {
    note("messages move, and the server commits");
    for (auto& process : processes_) {
        if (!one_in(8)) {
            process.flush();
        }
    }
    if (!one_in(8)) {
        commit();
    }
    for (auto& process : processes_) {
        if (!one_in(4) && process.read() && !one_in(4)) {
            process.flush();
        }
    }
}

void Cluster::cause_trouble() {
    const auto candidates = living();
    auto* process = candidates.empty() ? nullptr : candidates[pick(candidates.size())];
    const auto choice = process != nullptr ? pick(28) : 16 + pick(12);
    if (choice < 10) {
        note(*process, "reconnects");
        process->reconnect();
    } else if (choice < 12) {
        note(*process, "exits");
        process->exit();
    } else if (choice < 14) {
        note(*process, "is killed");
        process->kill();
    } else if (choice < 16) {
        note(*process, "is cut off");
        process->is_cut_off = true;
    } else if (choice < 22) {
        crash_server();
    } else {
        pass(one_in(4) ? 35s : 1s);
    }
}

void Cluster::crash_server() {
    note("the server crashes");
    awaiting_commit_.clear();
    for (auto& process : processes_) {
        const bool was_cut_off = std::exchange(process.is_cut_off, true);
        process.break_stream();
        process.is_cut_off = was_cut_off;
    }
    core_ = std::make_unique<core::Core>(settings_, agenda_.now(), ++server_starts_ << 32U, disk_);
    for (auto& process : processes_) {
        if (!process.is_dead_ && !one_in(5)) {
            note(process, "reconnects");
            process.reconnect();
        }
    }
}

void Cluster::pass(core::Duration duration) {
    note(fmt::format("{} ms pass", duration.count()));
    for (auto& process : processes_) {
        process.flush();
        if (!process.is_in_contact()) {
            process.may_count_as_gone = true;
            if (on_absent) {
                on_absent(process);
            }
        }
    }
    for (const auto end = agenda_.now() + duration; agenda_.now() < end;) {
        const auto next = std::min({end, agenda_.now() + settings_.heartbeat(), core_->next_alarm().value_or(end),
                                    agenda_.next().value_or(end)});
        core_->advance_to(std::max(next, agenda_.now()));
        take_effects();
        agenda_.advance_to(next);
        std::ranges::for_each(processes_, &Process::flush);
        if (is_calm_) {
            settle();
        }
    }
}

void Cluster::calm_down() {
    note("all is well from here on");
    is_calm_ = true;
    for (auto& process : processes_) {
        if (!process.is_in_contact()) {
            process.reconnect();
        }
    }
    settle();
    pass(settings_.lease + 1s);
}

void Cluster::settle() {
    constexpr int most_rounds = 1000;
    bool has_moved = true;
    for (int round = 0; has_moved; ++round) {
        guarantee("no waiter left behind", round < most_rounds);
        std::ranges::for_each(processes_, &Process::flush);
        commit();
        has_moved = false;
        for (auto& process : processes_) {
            has_moved = process.read() || has_moved;
        }
    }
}

void Cluster::check_memory_is_back() {
    on_reply = {};
    std::ranges::for_each(processes_, &Process::exit);
    settle();
    for (auto& process : processes_) {
        guarantee("memory back to where it began", process.is_dead_ || process.link_.lease_count() == 0);
        process.kill();
    }
    for (int week = 1; week <= 4; ++week) {
        core_->advance_to(agenda_.now() + week * std::chrono::days(8));
    }
    commit();
    const auto left = status();
    guarantee("memory back to where it began", left.held_bytes() == 0 && left.leases() == 0 && left.groups().empty() &&
                                                   disk_.empty() && !core_->next_alarm());
}

void Cluster::take_effects() {
    const auto effects = core_->take_effects();
    for (const auto& announcement : effects.log) {
        note("    server: " + announcement.text);
    }
    for (const auto& delivery : effects.deliveries) {
        if (delivery.waits_for_store() && core_->has_changes()) {
            awaiting_commit_.push_back(delivery);
        } else {
            send(delivery);
        }
    }
    for (const auto& [stream, number] : effects.roll_calls) {
        if (auto* process = process_on(stream)) {
            process->roll_call_ = number;
        }
    }
    for (const auto stream : effects.silent_streams) {
        if (auto* process = process_on(stream)) {
            process->break_stream();
        }
    }
}

void Cluster::commit() {
    for (auto& [key, value] : core_->take_changes()) {
        if (value) {
            disk_[key] = std::move(*value);
        } else {
            disk_.erase(key);
        }
    }
    core_->changes_stored();
    for (const auto& delivery : std::exchange(awaiting_commit_, {})) {
        send(delivery);
    }
}

void Cluster::send(const core::Delivery& delivery) {
    v1::Reply reply;
    static_cast<void>(reply.ParseFromString(*delivery.body + delivery.suffix));
    if (on_reply && !reply.has_progress() && delivery.call.id != UINT64_MAX) {
        on_reply(delivery, reply);
    }
    if (auto* process = process_on(delivery.stream)) {
        auto& call = *reply.add_calls();
        call.set_lease(delivery.call.lease);
        call.set_id(delivery.call.id);
        process->inbox_.push_back(std::move(reply));
    }
}

Process* Cluster::process_on(core::StreamId stream) {
    const auto found = std::ranges::find(processes_, stream, &Process::stream);
    return stream != 0 && found != processes_.end() ? &*found : nullptr;
}

void guarantee(const char* name, bool holds, int line) {
    if (!holds) {
        throw std::logic_error(fmt::format("broken guarantee: {} (line {})", name, line));
    }
}

void for_each_seed(unsigned count, const std::function<void(Cluster&)>& history) {
    const auto seeds = environment("RDV_TEST_SEEDS").value_or(fmt::format("1-{}", count));
    const auto ends = split(seeds, '-');
    for (auto seed = parse_integer(ends.front()).value(); seed <= parse_integer(ends.back()).value(); ++seed) {
        Cluster cluster(static_cast<unsigned>(seed));
        try {
            history(cluster);
        } catch (const std::exception& error) {
            FAIL(fmt::format("seed {}: {}\n{}{}", seed, error.what(), cluster.transcript(),
                             cluster.status().DebugString()));
        }
    }
}

} // namespace rdv::simulation
