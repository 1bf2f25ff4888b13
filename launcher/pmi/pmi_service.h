// Serves PMI-1 and PMI-2, for the MPICH family: carries bytes to the engine, and does what the engine asks.
#pragma once

#include <memory>
#include <vector>

#include "launcher/pmi/pmi_engine.h"
#include "launcher/process/ranks.h"
#include "launcher/step/step_link.h"

namespace rdv::launch {

class Spawner;

class PmiService {
public:
    /// `contact` is empty unless the ranks are spawned.
    PmiService(EventLoop& loop, StepLink& link, Ranks& ranks, Spawner& spawner, const wire::Contact& contact);

    /// The first rank to use this protocol fails the step.
    void refuse_with(v1::Failure failure) { refusal_ = std::move(failure); }
    /// The rank's end of its socket.
    [[nodiscard]] Descriptor connect(Rank rank, std::uint32_t app);

private:
    void listen(Rank rank);
    /// False if nothing more will be read.
    bool read_what_is_there(Rank rank);
    void perform_all(const pmi::Effects& effects);
    void perform(const pmi::Send& send);
    void perform(const pmi::Initialized& news) { refusal_ ? ranks_.fail(*refusal_) : ranks_.initialized(news.rank); }
    void perform(const pmi::Finalized& news) { ranks_.finalized(news.rank); }
    void perform(const pmi::Aborted& news) { ranks_.aborted(news.rank, news.status, news.message); }
    void perform(const pmi::Violation& news) { ranks_.misbehaved(news.rank, news.what); }
    void perform(const pmi::Refused& news) { ranks_.refused(news.rank, news.what); }
    void perform(const pmi::LastFinalize& last);
    void perform(const pmi::Barrier& barrier);
    void perform(const pmi::NameCall& call);
    void perform(const pmi::Spawn& spawn);
    void enter_group_barrier(const pmi::Barrier& barrier);

    EventLoop& loop_;
    StepLink& link_;
    Ranks& ranks_;
    Spawner& spawner_;
    PmiEngine engine_;
    std::vector<std::unique_ptr<Channel>> channels_;
    std::optional<v1::Failure> refusal_;
    bool has_met_all_parts_ = false;
};

} // namespace rdv::launch
