// The real core and real client links, joined by a network, a disk and a clock that a seeded test steers.
#pragma once

#include <deque>
#include <list>
#include <random>
#include <set>

#include "server/core/core.h"
#include "transport/link.h"

namespace rdv::simulation {

using namespace std::chrono_literals;

class Cluster;

/// One process with a link of its own and, on that, a lease whose id is also its pid.
class Process {
public:
    Process(Cluster& cluster, core::LeaseId its_lease, std::string its_host);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;

    /// On the process's own lease, unless the request names one. Returns the call's id.
    std::uint64_t call(v1::Request request, Link::OnReply on_reply = {});
    [[nodiscard]] std::uint64_t next_call() const { return last_call_ + 1; }
    [[nodiscard]] Link& link() { return link_; }
    [[nodiscard]] core::StreamId stream() const { return stream_; }

    /// Its queued messages reach the server, if the network lets them.
    void flush();
    /// It takes what the server has sent it. Returns whether there was anything.
    bool read();
    /// What was under way is lost.
    void break_stream();
    void reconnect();
    /// Closes its lease. It ends once the server knows, as it does after ServerLink::drain.
    void exit();
    void kill();

    [[nodiscard]] bool is_alive() const { return !is_exiting_; }
    [[nodiscard]] bool is_in_contact() const { return stream_ != 0 && !is_cut_off; }

    const core::LeaseId lease;
    const std::string host;
    /// Nothing gets through, and nothing breaks.
    bool is_cut_off = false;
    /// Time has passed while it was out of contact, so the server may have given it up.
    bool may_count_as_gone = false;
    /// The calls that the link has yet to answer.
    std::map<std::uint64_t, v1::Request> open_calls;

private:
    friend class Cluster;
    class FakeConnection;

    Cluster& cluster_;
    Connection::Handlers handlers_;
    core::StreamId stream_ = 0;
    v1::Upstream outbox_;
    std::deque<v1::Reply> inbox_;
    std::uint64_t roll_call_ = 0;
    std::uint64_t last_call_ = 0;
    bool is_exiting_ = false;
    bool is_dead_ = false;
    Link link_;
};

class Cluster {
public:
    explicit Cluster(unsigned seed);

    [[nodiscard]] std::uint32_t pick(std::size_t choices) { return static_cast<std::uint32_t>(random_() % choices); }
    [[nodiscard]] bool one_in(std::size_t choices) { return pick(choices) == 0; }
    void note(const std::string& what);
    void note(const Process& process, const std::string& what);

    Process& start_process();
    [[nodiscard]] std::vector<Process*> living();

    /// The server stores what it has, and most processes send and read.
    void make_progress();
    /// One of: a process reconnects, is cut off or is killed; the server crashes; time passes.
    void cause_trouble();
    /// Ends all trouble, and lets every message arrive and every lost lease end.
    void calm_down();
    /// Lets every message arrive.
    void settle();
    void pass(core::Duration duration);
    /// Ends all processes, and lets weeks pass. Then the server must hold nothing.
    void check_memory_is_back();

    [[nodiscard]] v1::Status status(const std::string& group = "") const { return core_->status(group); }
    [[nodiscard]] core::Time now() const { return agenda_.now(); }
    /// A crash of the server would lose nothing.
    [[nodiscard]] bool is_stored() const { return !core_->has_changes(); }
    [[nodiscard]] const std::string& transcript() const { return transcript_; }

    /// Sees every final reply that leaves the server, also one that is then lost.
    std::function<void(const core::Delivery&, const v1::Reply&)> on_reply;
    std::function<void(Process&)> on_gone;
    /// Runs before time passes, for each process that is out of contact.
    std::function<void(Process&)> on_absent;

private:
    friend class Process;

    void crash_server();
    void take_effects();
    void commit();
    void send(const core::Delivery& delivery);
    [[nodiscard]] Process* process_on(core::StreamId stream);

    std::mt19937 random_;
    std::string transcript_;
    const core::Settings settings_;
    /// The clients' alarms. It also has the time.
    core::Agenda agenda_{core::Time(std::chrono::days(20'000))};
    store::Records disk_;
    std::unique_ptr<core::Core> core_;
    std::uint64_t server_starts_ = 0;
    core::StreamId last_stream_ = 0;
    std::vector<core::Delivery> awaiting_commit_;
    bool is_calm_ = false;
    std::list<Process> processes_;
};

/// Throws unless it holds. `name` is the one in docs/reference/guarantees.md.
void guarantee(const char* name, bool holds, int line = __builtin_LINE());

/// Runs `history` for the seeds from 1 to `count`, or those of RDV_TEST_SEEDS. A failure shows its transcript.
void for_each_seed(unsigned count, const std::function<void(Cluster&)>& history);

} // namespace rdv::simulation
