// A part's share in `--collect`, once its ranks have succeeded. The files go to the caller of the step, if it has one,
// and else to its first part.
#pragma once

#include "launcher/files/collecting.h"
#include "launcher/step/step_link.h"

namespace rdv::launch {

/// Any error fails the step.
class Results {
public:
    /// `on_done` runs when the collector has this part's files. That may be before this returns.
    Results(StepLink& link, bool has_caller, const Collection& collection, const Action& on_done);

private:
    std::optional<Collector> collector_;
    std::optional<CollectSender> sender_;
};

} // namespace rdv::launch
