// Connects the core to the network and the store. It gives the core the peers' messages and the time, stores its
// changes in batches, and holds back each reply until the changes that it depends on are stored.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "server/core/core.h"
#include "server/front/peer.h"
#include "server/store/writer.h"

namespace rdv::server {

class Hub {
public:
    /// Why the server should end.
    struct StopReason {
        enum class Kind { stop_requested, deposed, store_broken };
        Kind kind;
        std::string text;
    };

    /// `store` may be null. Revisions continue after `revision`.
    Hub(EventLoop& loop, const core::Settings& settings, Credentials credentials, store::Store* store,
        const store::Records& records, std::uint64_t revision);

    void attach(std::unique_ptr<Wire> wire);
    /// Makes a call that does not wait, on behalf of `client`. `on_reply` runs once, later.
    void call(const v1::Client& client, v1::Request request, std::function<void(const v1::Reply&)> on_reply);

    [[nodiscard]] const core::Core& core() const { return *core_; }
    [[nodiscard]] const std::optional<StopReason>& stop_reason() const { return stop_reason_; }
    /// For how long no client has been attached.
    [[nodiscard]] core::Duration idle_time() const;

    /// Takes no more input, stores what is left, and lets go of the store. Runs the loop.
    void finish_storing();
    /// After finish_storing(), call one of these to end every stream. The first tells clients that the server will not
    /// return, and the second that they should wait for one. Both run the loop.
    void retire_streams(const std::string& why);
    void suspend_streams(const std::string& notice);

private:
    [[nodiscard]] core::Time now() const;
    void advance_clock();
    void receive(core::StreamId stream, const v1::Upstream& message);
    void detach(core::StreamId stream);
    void apply_effects_soon();
    void apply_effects();
    void route(core::Delivery delivery, bool has_changes);
    void send(const core::Delivery& delivery);
    void answer_local_call(core::StreamId stream, const core::Body& body);
    void start_commit();
    void stored();
    void roll_back(const std::string& why, const store::Records& records);
    void report_slow_commit();
    void close_all(const Ending& ending);

    EventLoop& loop_;
    core::Settings settings_;
    const Credentials credentials_;
    store::Store* store_;
    const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
    const core::Time started_on_wall_clock_;
    core::Time last_advance_;
    core::Time last_busy_;
    std::unique_ptr<core::Core> core_;

    core::StreamId last_stream_ = 0;
    std::unordered_map<core::StreamId, std::unique_ptr<Peer>> peers_;
    std::unordered_map<core::StreamId, std::function<void(const v1::Reply&)>> local_calls_;
    /// Streams that the core has been told of.
    std::unordered_set<core::StreamId> known_streams_;

    bool committing_ = false;
    /// The streams that have been told why this commit is slow. 0 stands for the log.
    std::unordered_set<core::StreamId> told_of_delay_;
    std::vector<core::Delivery> behind_this_commit_;
    std::vector<core::Delivery> behind_next_commit_;
    std::vector<core::Delivery> stop_replies_;
    bool closing_ = false;
    std::optional<StopReason> stop_reason_;

    Timer effects_timer_;
    Timer clock_timer_;
    core::Time clock_timer_due_;
    Timer slow_commit_timer_;
    Timer commit_pause_;
    std::unique_ptr<store::Writer> writer_;
};

} // namespace rdv::server
