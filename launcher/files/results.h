// A part's share in `--collect`, once its ranks are gone. The files go to the caller of the step, if it has one, and
// else to its first part.
#pragma once

#include "launcher/files/collecting.h"
#include "launcher/step/step_link.h"

namespace rdv::launch {

class Results {
public:
    /// The transfer's `done` runs in any case, when this part is no longer needed. That may be before this returns.
    /// `caller` is a lease, or 0.
    Results(const Transfer& transfer, const StepLink& link, std::uint64_t caller, const Collection& collection);

    /// The step has failed.
    void hurry();

private:
    std::optional<Collector> collector_;
    std::optional<CollectSender> sender_;
};

} // namespace rdv::launch
