#include "launcher/files/results.h"

namespace rdv::launch {

Results::Results(StepLink& link, bool has_caller, const Collection& collection, const Action& on_done) {
    // The first part must stay until the others have heard that it took their last chunks.
    const auto await_all = [&link, on_done] {
        link.gather("collected", {}, [on_done](const StepLink::Entries& /*entries*/) { on_done(); });
    };
    const Transfer transfer{.lease = link.lease(),
                            .step_id = link.id(),
                            .done = has_caller ? on_done : await_all,
                            .failed = [&link](const std::string& cause) { link.fail(cause, "collecting failed"); }};
    const auto senders = link.layout().parts() - (has_caller ? 0 : 1);
    if (senders == 0) {
        on_done();
    } else if (has_caller || link.part() != 0) {
        sender_.emplace(transfer, link.part(), senders, collection);
    } else {
        collector_.emplace(transfer, senders, collection);
    }
}

} // namespace rdv::launch
