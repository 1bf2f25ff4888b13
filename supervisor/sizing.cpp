#include "supervisor/sizing.h"

#include <algorithm>

#include <fmt/core.h>

#include "supervisor/allowance.h"
#include "supervisor/delays.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using std::chrono::milliseconds;

/// A range goes in about this many parts. More of them start a little sooner, and cost more restarts than that gains.
constexpr std::uint32_t parts_of_a_range = 4;

std::uint32_t divided_up(std::uint32_t amount, std::uint32_t parts) {
    return (amount + parts - 1) / parts;
}

bool reserves_nothing(const Recipe& recipe) {
    return recipe.site().has_reserves() && !recipe.site().reserves();
}

/// The largest size with which the fewest jobs that the site takes are about alike.
std::uint32_t largest_size(const Recipe& recipe) {
    const auto hosts = count_with_spares(recipe);
    const auto most = recipe.site().most_nodes();
    return most == 0 ? hosts : divided_up(hosts, divided_up(hosts, most));
}

/// The least size that the site's cap on the number of jobs leaves.
std::uint32_t smallest_size(const Recipe& recipe) {
    const auto most = recipe.site().most_jobs();
    return most == 0 ? 1 : std::min(divided_up(recipe.least_jobs(), most), largest_size(recipe));
}

/// Whether separate jobs could wait for each other for long enough to gain anything.
bool has_time_to_gather(const Recipe& recipe) {
    const milliseconds time(recipe.time_ms());
    return time.count() != 0 && milliseconds(limit_for(recipe, true)) - time >=
                                    std::clamp(time, delay::least_gathering, delay::gathering / 6);
}

/// A range begins with small jobs, so that the program starts on its least, and each further one doubles the group.
std::uint32_t size_of_next_job(const Recipe& recipe, std::uint32_t largest, std::uint32_t missing) {
    const auto present = count_with_spares(recipe) - std::min(count_with_spares(recipe), missing);
    const bool is_range = recipe.least_jobs() < recipe.jobs();
    return std::min({largest, missing, is_range ? std::max(recipe.least_jobs(), present) : missing});
}

v1::Sizing make_sizing(const Recipe& recipe, std::uint32_t nodes, std::int64_t limit_ms, const std::string& reason) {
    std::uint32_t jobs = 0;
    bool are_alike = true;
    for (auto missing = count_with_spares(recipe); missing > 0; ++jobs) {
        const auto size = size_of_next_job(recipe, nodes, missing);
        are_alike &= size == nodes;
        missing -= size;
    }
    auto limit = limit_ms == 0 ? "" : " for " + format_duration(milliseconds(limit_ms));
    if (limit_ms > recipe.time_ms()) {
        limit += fmt::format(" ({} of it to wait for the others)",
                             format_duration(milliseconds(limit_ms - recipe.time_ms())));
    } else if (limit_ms != 0 && nodes < recipe.least_jobs()) {
        limit += " (which their wait for each other will shorten)";
    }
    v1::Sizing sizing;
    sizing.set_nodes(nodes);
    sizing.set_limit_ms(limit_ms);
    sizing.set_plan(printable(fmt::format("{} of {}{}{}, because {}", counted(jobs, "job"), are_alike ? "" : "up to ",
                                          counted(nodes, "host"), limit, reason)));
    return sizing;
}

v1::Sizing with_size(const Recipe& recipe, std::uint32_t nodes, const std::string& reason) {
    return make_sizing(recipe, nodes, limit_for(recipe, nodes < recipe.least_jobs()), reason);
}

std::string why_large(const Recipe& recipe) {
    const auto& site = recipe.site();
    if (site.reserves()) {
        return recipe.scheduler() + " reserves hosts for a large job";
    }
    if (recipe.checkpoints()) {
        return "separate jobs would wait for each other at every time limit";
    }
    if (!has_time_to_gather(recipe)) {
        return recipe.time_ms() == 0 ? "without --time separate jobs would have no time to wait for each other"
                                     : "the queue's time limit leaves separate jobs no time to wait for each other";
    }
    return recipe.scheduler() + " does not say whether it reserves hosts; rdv splits the job if it starves";
}

v1::Sizing first_sizing(const Recipe& recipe) {
    const auto& site = recipe.site();
    const auto hosts = count_with_spares(recipe);
    const auto largest = largest_size(recipe);
    const auto cap =
        fmt::format("{} allows a job only {}", site.most_nodes_source(), counted(site.most_nodes(), "host"));
    if (recipe.split() == Recipe::NEVER && largest < hosts) {
        throw std::invalid_argument(
            fmt::format("--split never needs one job of {}, but {}; leave it out", counted(hosts, "host"), cap));
    }
    if (recipe.split() != Recipe::AUTO) {
        const bool splits = recipe.split() == Recipe::ALWAYS;
        return with_size(recipe, splits ? 1 : hosts, splits ? "of --split always" : "of --split never");
    }
    if (hosts > 1 && reserves_nothing(recipe) && !recipe.checkpoints() && has_time_to_gather(recipe)) {
        const auto nodes = smallest_size(recipe);
        return with_size(recipe, nodes,
                         fmt::format("{} reserves no hosts, so a large job could starve{}", recipe.scheduler(),
                                     nodes == 1 ? ""
                                                : fmt::format(", and {} allows only {}", site.most_jobs_source(),
                                                              counted(site.most_jobs(), "job"))));
    }
    if (largest == 1) {
        return with_size(recipe, 1, hosts == 1 ? "that is all it needs" : cap);
    }
    if (const auto part = std::max(recipe.least_jobs(), divided_up(hosts, parts_of_a_range));
        recipe.least_jobs() < recipe.jobs() && (site.most_nodes() == 0 || recipe.least_jobs() <= site.most_nodes())) {
        return with_size(recipe, site.most_nodes() == 0 ? part : std::min(part, site.most_nodes()),
                         fmt::format("the program can start on {}{}", counted(recipe.least_jobs(), "host"),
                                     recipe.checkpoints() ? ", and grow"
                                     : recipe.held()      ? ""
                                                          : "; with --warn and --max-restarts it could grow too"));
    }
    return with_size(recipe, largest, largest < hosts ? cap : why_large(recipe));
}

/// For a group that waits. Nothing if the wait so far speaks for no other size.
std::optional<v1::Sizing> sizing_after_wait(const v1::Ledger& ledger, const View& view, const Queue& queue,
                                            const JobsAtServer& at_server) {
    const auto& recipe = view.recipe;
    const auto& sizing = ledger.sizing();
    if (recipe.split() != Recipe::AUTO || sizing.is_settled() || phase_of(view.group) != GroupPhase::waiting) {
        return std::nullopt;
    }
    const auto jobs = count_at_scheduler(ledger, queue);
    // The jobs that wait are cancelled for the larger ones, which a script that has begun would not survive.
    if (sizing.nodes() < std::min(recipe.least_jobs(), largest_size(recipe)) && view.group.scripts().empty()) {
        const bool is_capped = jobs.kept_by(batch::Obstacle::user_cap) > 0 && at_server.healthy > 0 &&
                               queue.has_no_other_jobs(jobs.running.size());
        if (is_capped || has_set_expired(ledger, recipe)) {
            auto merged = with_size(recipe, largest_size(recipe),
                                    is_capped ? "the scheduler does not let you run that many separate jobs"
                                              : "separate jobs have run out of time while they waited for each other");
            merged.set_is_settled(true);
            return merged;
        }
    }
    if (at_server.healthy == 0 && (reserves_nothing(recipe) || queue.has_reservations == false) &&
        seems_to_starve(recipe, ledger, queue, view.now_ms)) {
        return with_size(recipe, smallest_size(recipe),
                         "a larger one has long waited, and no hosts are reserved for anybody");
    }
    return std::nullopt;
}

} // namespace

std::int64_t limit_for(const Recipe& recipe, bool must_wait) {
    if (recipe.scheduler().empty()) {
        return 0;
    }
    const auto longest_ms = recipe.site().longest_ms() != 0 ? recipe.site().longest_ms() : INT64_MAX;
    const auto wait = reserves_nothing(recipe) ? delay::gathering_without_reservations : delay::gathering;
    const auto padded_ms = std::min(recipe.time_ms() + wait.count(), longest_ms);
    return recipe.time_ms() != 0 && must_wait ? std::max(recipe.time_ms(), padded_ms) : recipe.time_ms();
}

v1::Sizing sizing_of(const Recipe& recipe, const v1::Ledger& ledger) {
    return ledger.has_sizing() ? ledger.sizing() : first_sizing(recipe);
}

std::optional<v1::Sizing> sizing_after_refusal(const Recipe& recipe, const v1::Sizing& sizing,
                                               const std::string& words) {
    const auto excess = scheduler_of(recipe)->excess_in(words);
    std::optional<v1::Sizing> next;
    if (const auto padding_ms = (sizing.limit_ms() - recipe.time_ms()) / 2;
        excess == batch::Excess::time && sizing.limit_ms() > recipe.time_ms()) {
        next = make_sizing(recipe, sizing.nodes(),
                           recipe.time_ms() + (padding_ms < delay::least_gathering.count() ? 0 : padding_ms),
                           "the scheduler takes no job for " + format_duration(milliseconds(sizing.limit_ms())));
    } else if (excess == batch::Excess::nodes && sizing.nodes() > 1 && recipe.split() == Recipe::AUTO) {
        // One job more at first, which finds the fewest that fit. Later twice as many, which keeps the tries few.
        const auto jobs = divided_up(count_with_spares(recipe), sizing.nodes());
        const auto nodes = divided_up(count_with_spares(recipe), jobs < 4 ? jobs + 1 : 2 * jobs);
        next = with_size(recipe, std::min(nodes, sizing.nodes() - 1),
                         "the scheduler takes no job of " + counted(sizing.nodes(), "host"));
    }
    if (next) {
        next->set_is_settled(sizing.is_settled() || excess == batch::Excess::nodes);
    }
    return next;
}

bool seems_to_starve(const Recipe& recipe, const v1::Ledger& ledger, const Queue& queue, std::int64_t now_ms) {
    if (recipe.split() != Recipe::AUTO || ledger.sizing().is_settled() || ledger.sizing().nodes() <= 1) {
        return false;
    }
    const auto longest_wait = recipe.checkpoints() ? delay::starvation_of_long_runs : delay::starvation;
    const auto has_waited = [&](const v1::Batch& batch) {
        return !batch.superseded() && now_ms - batch.stored_ms() >= longest_wait.count() &&
               std::ranges::any_of(jobs_of(batch, queue), [](const batch::ListedJob& job) {
                   return job.is_pending() && job.obstacle == batch::Obstacle::none;
               });
    };
    return ledger.sizing().nodes() > smallest_size(recipe) && has_time_to_gather(recipe) &&
           !batch::starts_later({recipe.scheduler_options().begin(), recipe.scheduler_options().end()}) &&
           std::ranges::none_of(queue.jobs, &batch::ListedJob::start_ms) &&
           std::ranges::any_of(ledger.batches(), has_waited);
}

bool revise_sizing(v1::Ledger& ledger, const View& view, const Queue& queue, const JobsAtServer& at_server) {
    const auto& recipe = view.recipe;
    if (!ledger.has_sizing()) {
        return false;
    }
    if (queue.has_reservations == true) {
        ledger.mutable_sizing()->set_is_settled(true);
    }
    const auto& sizing = ledger.sizing();
    auto next = sizing_after_refusal(recipe, sizing, ledger.refusal());
    for (const auto& batch : ledger.batches()) {
        for (const auto& job : batch.superseded() || batch.repairs() ? batch::Listing{} : jobs_of(batch, queue)) {
            if (!next && job.is_pending() && job.obstacle == batch::Obstacle::request) {
                next = sizing_after_refusal(recipe, sizing, job.reason);
            }
        }
    }
    next = next ? next : sizing_after_wait(ledger, view, queue, at_server);
    if (!next || recipe.most_replacements() < divided_up(count_with_spares(recipe), next->nodes())) {
        return false;
    }
    const bool merges = next->nodes() > sizing.nodes();
    for (auto& batch : *ledger.mutable_batches()) {
        const auto runs = [](const batch::ListedJob& job) { return job.state == batch::JobState::running; };
        batch.set_superseded(batch.superseded() || merges || std::ranges::none_of(jobs_of(batch, queue), runs));
    }
    *ledger.mutable_sizing() = *next;
    begin_anew(ledger);
    return true;
}

bool is_too_small(const Recipe& recipe, const v1::Sizing& sizing, std::uint32_t nodes) {
    return nodes < recipe.least_jobs() && sizing.nodes() >= recipe.least_jobs();
}

v1::Batch next_batch(const Recipe& shape, const v1::Ledger& ledger, std::uint32_t missing, bool must_run_alone) {
    v1::Batch batch;
    auto jobs = missing;
    if (shape.counts_hosts() && missing > 0) {
        const auto sizing = sizing_of(shape, ledger);
        const auto nodes = size_of_next_job(shape, sizing.nodes(), missing);
        for (jobs = 0; missing > 0 && size_of_next_job(shape, sizing.nodes(), missing) == nodes; missing -= nodes) {
            ++jobs;
        }
        jobs = must_run_alone && is_too_small(shape, sizing, nodes) ? 0 : jobs;
        batch.set_nodes(nodes);
        batch.set_limit_ms(sizing.limit_ms());
    }
    batch.set_shape(std::max(shape.shape(), 1U) - 1);
    batch.set_jobs(batch_size(shape, ledger.jobs(), jobs));
    return batch;
}

} // namespace rdv::submit
