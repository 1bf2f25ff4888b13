#include "supervisor/ledger.h"

#include <algorithm>
#include <set>

#include "supervisor/delays.h"

namespace rdv::submit {
namespace {

void set_state(v1::Batch& batch, v1::Batch::State state) {
    batch.set_state(state);
    batch.clear_state_ms();
}

/// Returns whether any was new.
bool add_ids(v1::Batch& batch, const Words& ids) {
    std::set<std::string> known(batch.ids().begin(), batch.ids().end());
    const auto before = known.size();
    for (const auto& id : ids) {
        if (known.insert(id).second) {
            batch.add_ids(id);
        }
    }
    return known.size() > before;
}

/// For a batch of which the scheduler has certainly taken nothing.
void refund(v1::Ledger& ledger, const v1::Batch& batch) {
    if (batch.has_replaces_in_start() && batch.replaces_in_start() == ledger.starts()) {
        ledger.set_replacements(ledger.replacements() - std::min(ledger.replacements(), batch.jobs()));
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

v1::Batch& add_batch(v1::Ledger& ledger, std::uint32_t shape, std::uint32_t jobs) {
    auto& batch = *ledger.add_batches();
    batch.set_offset(ledger.jobs());
    batch.set_jobs(jobs);
    batch.set_shape(shape);
    ledger.set_jobs(ledger.jobs() + jobs);
    return batch;
}

void count_as_replacements(v1::Ledger& ledger, std::uint32_t start) {
    auto& batch = *ledger.mutable_batches()->rbegin();
    ledger.set_replacements(replacements_in(ledger, start) + batch.jobs());
    ledger.set_starts(std::max(ledger.starts(), start));
    batch.set_replaces_in_start(ledger.starts());
}

std::uint32_t replacements_in(const v1::Ledger& ledger, std::uint32_t start) {
    return start > ledger.starts() ? 0 : ledger.replacements();
}

bool enter_outcome(v1::Ledger& ledger, std::uint32_t offset, const SubmitOutcome& outcome) {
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
    if (outcome.kind == Kind::not_asked) {
        refund(ledger, *batch);
        batches.erase(batch);
    } else if (outcome.kind == Kind::submitted) {
        set_state(*batch, v1::Batch::SUBMITTED);
    } else {
        set_state(*batch, outcome.kind == Kind::refused ? v1::Batch::REFUSED : v1::Batch::UNCERTAIN);
    }
    return true;
}

bool enter_findings(v1::Ledger& ledger, const Queue& queue, std::int64_t now_ms) {
    bool has_changed = false;
    auto& batches = *ledger.mutable_batches();
    for (auto batch = batches.begin(); batch != batches.end();) {
        if (!is_unconfirmed(*batch)) {
            ++batch;
            continue;
        }
        if (const auto found = queue.found.find(batch->offset()); found != queue.found.end()) {
            has_changed |= add_ids(*batch, found->second);
        }
        if (now_ms < last_arrival_ms(*batch) && jobs_of(*batch, queue).size() < batch->jobs()) {
            ++batch;
            continue;
        }
        has_changed = true;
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
    return has_changed;
}

batch::Listing jobs_of(const v1::Batch& batch, const Queue& queue) {
    const std::set<std::string_view> ids(batch.ids().begin(), batch.ids().end());
    batch::Listing jobs;
    std::ranges::copy_if(queue.jobs, std::back_inserter(jobs),
                         [&](const batch::ListedJob& job) { return ids.contains(job.submitted_as); });
    return jobs;
}

} // namespace rdv::submit
