#include "supervisor/ledger.h"

#include <algorithm>
#include <set>

#include "supervisor/allowance.h"
#include "supervisor/delays.h"

namespace rdv::submit {
namespace {

void set_state(v1::Batch& batch, v1::Batch::State state) {
    batch.set_state(state);
    batch.clear_state_ms();
}

void add_ids(v1::Batch& batch, const Words& ids) {
    std::set<std::string> known(batch.ids().begin(), batch.ids().end());
    for (const auto& id : ids) {
        if (known.insert(id).second) {
            batch.add_ids(id);
        }
    }
}

/// From then on no job of the batch can turn up any more.
std::int64_t last_arrival_ms(const v1::Batch& batch) {
    switch (batch.state()) {
    case v1::Batch::SUBMITTING:
        return batch.state_ms() + (delay::store_limit + delay::submit_limit + delay::late_acceptance).count();
    case v1::Batch::UNCERTAIN:
        return batch.state_ms() + delay::late_acceptance.count();
    default:
        return 0;
    }
}

} // namespace

v1::Batch& add_batch(v1::Ledger& ledger, const v1::Batch& batch) {
    auto& added = *ledger.add_batches() = batch;
    added.set_offset(ledger.jobs());
    ledger.set_jobs(ledger.jobs() + batch.jobs());
    return added;
}

bool enter_outcome(v1::Ledger& ledger, std::uint32_t offset, const SubmitOutcome& outcome, std::int64_t now_ms) {
    using Kind = SubmitOutcome::Kind;
    auto& batches = *ledger.mutable_batches();
    const auto batch = std::ranges::find(batches, offset, &v1::Batch::offset);
    if (batch == batches.end()) {
        return false;
    }
    add_ids(*batch, outcome.ids);
    if (batch->state() != v1::Batch::SUBMITTING) {
        // Another supervisor has found the jobs meanwhile, or this is a repeat.
        return true;
    }
    const bool is_own_request = !batch->has_replaces_in_start();
    if (is_own_request && outcome.kind == Kind::queue_full) {
        ledger.set_owes_first_jobs(true);
    } else if (!is_own_request && outcome.kind != Kind::given_up) {
        note_try(ledger, *batch, outcome, now_ms);
    }
    if (outcome.kind == Kind::not_asked || outcome.kind == Kind::given_up ||
        (outcome.kind == Kind::queue_full && outcome.ids.empty())) {
        refund(ledger, *batch);
        // The first batch is about to be tried again with fewer jobs, whose indices must still count from 1.
        if (is_own_request && ledger.jobs() == batch->jobs()) {
            ledger.set_jobs(0);
        }
        batches.erase(batch);
    } else {
        set_state(*batch, outcome.kind == Kind::submitted   ? v1::Batch::SUBMITTED
                          : outcome.kind == Kind::uncertain ? v1::Batch::UNCERTAIN
                                                            : v1::Batch::REFUSED);
    }
    return true;
}

void enter_findings(v1::Ledger& ledger, const Queue& queue, std::int64_t now_ms) {
    auto& batches = *ledger.mutable_batches();
    for (auto batch = batches.begin(); batch != batches.end();) {
        if (!is_unconfirmed(*batch)) {
            ++batch;
            continue;
        }
        if (const auto found = queue.found.find(batch->offset()); found != queue.found.end()) {
            add_ids(*batch, found->second);
        }
        if (now_ms < last_arrival_ms(*batch) && jobs_of(*batch, queue).size() < batch->jobs()) {
            ++batch;
            continue;
        }
        if (!batch->ids().empty()) {
            set_state(*batch++, v1::Batch::SUBMITTED);
            continue;
        }
        // Without a refusal the jobs may have run, and been forgotten by the scheduler, so they stay counted.
        if (batch->state() == v1::Batch::REFUSED) {
            refund(ledger, *batch);
        }
        batch = batches.erase(batch);
    }
}

batch::Listing jobs_of(const v1::Batch& batch, const Queue& queue) {
    const std::set<std::string_view> ids(batch.ids().begin(), batch.ids().end());
    batch::Listing jobs;
    std::ranges::copy_if(queue.jobs, std::back_inserter(jobs),
                         [&](const batch::ListedJob& job) { return ids.contains(job.submitted_as); });
    return jobs;
}

} // namespace rdv::submit
