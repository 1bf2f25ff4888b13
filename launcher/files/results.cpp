#include "launcher/files/results.h"

#include "proto/steps.h"

namespace rdv::launch {

Results::Results(const Transfer& transfer, const StepLink& link, std::uint64_t caller, const Collection& collection) {
    auto own = transfer;
    // The first part must stay until the others have had its verdict.
    own.done = [this, done = transfer.done] { collector_ ? collector_->when_senders_have_gone(done) : done(); };
    own.failed = [failed = transfer.failed, done = own.done](const std::string& cause) {
        failed(cause);
        done();
    };
    const auto parts = link.layout().parts();
    if (caller != 0) {
        sender_.emplace(own, link.part(), parts, caller, collection);
    } else if (link.part() != 0) {
        sender_.emplace(own, link.part(), parts - 1, lease_of_part(link.id(), 0), collection);
    } else if (parts > 1) {
        collector_.emplace(own, 1, parts, collection);
    } else {
        transfer.done();
    }
}

void Results::hurry() {
    if (collector_) {
        collector_->hurry();
    }
}

} // namespace rdv::launch
