// What an Open MPI job knows of its own world and of those it connects to.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/pmix/pmix_server.h"
#include "launcher/step/step_link.h"
#include "ompi/job_ids.h"

namespace rdv::launch {

class Worlds {
public:
    using OnStatus = std::function<void(const v1::StepStatus&)>;

    /// `on_status` gets each change of another world.
    Worlds(StepLink& link, PmixServer& server, OnStatus on_status);

    /// Fails the step, and returns false, if Open MPI would confuse that step with another it has met.
    bool admit(std::uint64_t step_id);
    /// Looks up the worlds that are not known yet. False if one of them has ended.
    void learn(std::vector<std::uint64_t> step_ids, const PmixHost::OnDone& done);
    /// The world must have been learnt.
    [[nodiscard]] const World& at(std::uint64_t step_id) const { return known_.at(step_id); }

private:
    void forget_after_its_end(std::uint64_t step_id, std::uint64_t known_revision);

    StepLink& link_;
    PmixServer& server_;
    OnStatus on_status_;
    std::map<std::uint64_t, World> known_;
    /// The known ones that have ended, oldest first.
    std::deque<std::uint64_t> ended_;
    ompi::JobIds job_ids_;
};

} // namespace rdv::launch
