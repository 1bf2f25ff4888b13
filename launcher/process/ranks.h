// The processes of one part of a step: tells their LifeCycle what happens, and does what it asks.
// Ranks are counted within the part.
#pragma once

#include <chrono>

#include "launcher/process/keeper.h"
#include "launcher/process/life_cycle.h"
#include "launcher/process/signals.h"

namespace rdv::launch {

class Ranks {
public:
    struct Handlers {
        std::function<void(v1::ReportStep)> report = [](const v1::ReportStep& /*news*/) {};
        std::function<void(std::string_view)> tell = tell_user;
        /// The keeper is about to be shut down, and its forks must end.
        Action shutting_down = [] {};
        /// The step has failed here, and the ranks are being ended.
        std::function<void(const v1::Failure&)> failed;
        /// No rank runs, and the keeper has ended what they left behind.
        Action gone;
    };

    Ranks(EventLoop& loop, Keeper& keeper, Rank first_rank, std::uint32_t count, std::chrono::milliseconds grace,
          Handlers handlers);

    /// Throws std::system_error.
    void start(Rank rank, const ProcessSpec& spec);
    /// Runs just before an exit is judged, so that what the rank said last is taken into account.
    void before_exit(std::function<void(Rank)> action) { before_exit_ = std::move(action); }

    /// Lengthens the grace if the scheduler allows more, even one that has begun.
    void reprieve(const Reprieve& terms);

    // These are LifeCycle's.
    void spawned(bool must_use_mpi) { life_.spawned(must_use_mpi); }
    void outlive_exits() { life_.outlive_exits(); }
    void survive_losses() { life_.survive_losses(); }
    void be_script() { life_.be_script(); }
    void initialized(Rank rank) { apply(&LifeCycle::initialized, rank); }
    void finalized(Rank rank) { apply(&LifeCycle::finalized, rank); }
    void aborted(Rank rank, int status, std::string_view message) { apply(&LifeCycle::aborted, rank, status, message); }
    void refused(Rank rank, std::string_view what) { apply(&LifeCycle::refused, rank, what); }
    void misbehaved(Rank rank, std::string_view what) { apply(&LifeCycle::misbehaved, rank, what); }
    void fail(const v1::Failure& failure) { apply(&LifeCycle::fail, failure); }
    void end() { apply(&LifeCycle::end); }
    void forward(int signal) { apply(&LifeCycle::forward, signal); }
    void warn(int signal) { apply(&LifeCycle::warn, signal); }
    void signal(Rank rank, int signal) { keeper_.signal(rank, signal); }
    [[nodiscard]] const LifeCycle& state() const { return life_; }

private:
    template <typename Event, typename... Facts> void apply(Event event, const Facts&... facts) {
        (life_.*event)(facts...);
        perform_effects();
    }

    void handle(const KeeperReport& report);
    void perform_effects();
    void perform(const life::Signal& order) { keeper_.signal(order.rank, order.signal); }
    void perform(const life::SignalOrphans& order) { keeper_.signal_orphans(order.signal); }
    void perform(const life::AwaitOrphans& order) { keeper_.await_orphans(order.signal); }
    void perform(const life::Tell& news) const { handlers_.tell(news.text); }
    void perform(const life::Started& news);
    void perform(const life::Ready& news);
    void perform(const life::Exiting& news);
    void perform(const life::Failed& news) const { handlers_.failed(news.failure); }
    void perform(const life::Lost& news);
    void perform(const life::SetAlarm& order);
    void perform(const life::ShutDown& order);
    void perform(const life::Gone& /*news*/) const { handlers_.gone(); }

    Keeper& keeper_;
    std::chrono::milliseconds grace_;
    Handlers handlers_;
    LifeCycle life_;
    std::vector<std::string> programs_;
    std::function<void(Rank)> before_exit_;
    Timer abort_timer_;
    Timer grace_timer_;
};

} // namespace rdv::launch
