#include "cli/submit/site.h"

#include <map>

#include <fmt/core.h>

#include "supervisor/job_script.h"
#include "supervisor/sizing.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

using Of = batch::Cap::Of;

/// For the least with which the shape can run. With --nodes that is a job for each host, and the spares count, since
/// they share jobs with the others.
batch::JobRequest least_request(const Recipe& shape) {
    auto request = job_request(shape, 0, shape.least_jobs() + (shape.counts_hosts() ? shape.spares() : 0));
    request.exclusive |= shape.counts_hosts();
    request.time_limit = shape.time_ms() != 0 ? batch::TimeLimit(shape.time_ms()) : std::nullopt;
    return request;
}

void note_cap(Site& site, const batch::Cap& cap, const batch::JobRequest& request) {
    const auto lowers = [](auto most, auto known) { return most != 0 && (known == 0 || most < known); };
    const bool is_of_cpus = cap.of == Of::cpus || cap.of == Of::cpus_per_job;
    const auto most =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(cap.most / (is_of_cpus ? request.cpus() : 1), INT32_MAX));
    if (cap.of == Of::seconds_per_job) {
        const auto longest_ms = std::int64_t{most} * 1000;
        site.set_longest_ms(lowers(longest_ms, site.longest_ms()) ? longest_ms : site.longest_ms());
    } else if (cap.of == Of::running_jobs || cap.of == Of::queued_jobs) {
        if (lowers(most, site.most_jobs())) {
            site.set_most_jobs(most);
            site.set_most_jobs_source(cap.source);
        }
    } else if (lowers(most, site.most_nodes())) {
        site.set_most_nodes(most);
        site.set_most_nodes_source(cap.source);
    }
}

/// Jobs beyond what may run at once would stay queued, and could keep smaller ones out.
void narrow_range(Recipe& recipe, const std::vector<batch::Cap>& caps, const batch::JobRequest& request) {
    for (const auto& cap : caps) {
        const auto hosts = cap.of == Of::nodes ? cap.most : cap.of == Of::cpus ? cap.most / request.cpus() : UINT64_MAX;
        if (hosts >= request.jobs && hosts < count_with_spares(recipe)) {
            recipe.set_jobs(static_cast<std::uint32_t>(hosts) - recipe.spares());
            // Otherwise the group would wait out its last call for hosts that cannot come.
            *std::next(std::ranges::find(*recipe.mutable_run_arguments(), "--jobs")) =
                fmt::format("{}:{}", recipe.least_jobs(), recipe.jobs());
            tell_user(
                fmt::format("the group gets {} at most, because of {}", counted(recipe.jobs(), "host"), cap.source));
        }
    }
}

void check_cpus_per_host(std::uint64_t most, const batch::JobRequest& request) {
    if (most != 0 && request.cpus() > most) {
        throw std::runtime_error(fmt::format("each host needs {}, but the largest of this queue has {}; -n counts the "
                                             "ranks on one host, so lower it, or choose another queue with -o",
                                             counted(request.cpus(), "CPU"), most));
    }
}

/// What the request and the shapes before it, which take `before`, need of a cap together.
std::uint64_t needed_of(Of cap, const batch::JobRequest& request, std::uint64_t before) {
    const std::uint64_t nodes = std::uint64_t{request.jobs} * request.nodes;
    switch (cap) {
    case Of::cpus:
        return before + nodes * request.cpus();
    case Of::nodes:
        // Jobs may share their nodes.
        return request.exclusive ? before + nodes : std::max<std::uint64_t>(before, request.nodes);
    case Of::cpus_per_job:
        return request.nodes * request.cpus();
    case Of::nodes_per_job:
        return request.nodes;
    case Of::seconds_per_job:
        return static_cast<std::uint64_t>(batch::in_seconds(request.time_limit.value_or(std::chrono::milliseconds{})));
    default:
        return before + request.jobs;
    }
}

std::string past_cap(const batch::Cap& cap, std::uint64_t needed, bool has_larger_jobs) {
    if (cap.of == Of::seconds_per_job) {
        return fmt::format(
            "--time is {}, but {} allows only {}; lower it, and let the program go on from checkpoints with "
            "--warn and --max-restarts, or choose another queue with -o",
            format_duration(std::chrono::seconds(needed)), cap.source, format_duration(std::chrono::seconds(cap.most)));
    }
    const bool is_of_jobs = cap.of == Of::running_jobs || cap.of == Of::queued_jobs;
    const auto* resource = cap.of == Of::cpus || cap.of == Of::cpus_per_job ? "CPU" : "node";
    return fmt::format("{} needs {} at once, but {} lets you {} only {}; ask for fewer{}, or choose another "
                       "queue with -o",
                       cap.of >= Of::cpus_per_job ? "each job" : "the group",
                       counted(needed, is_of_jobs ? "job" : resource), cap.source,
                       cap.of == Of::queued_jobs ? "queue" : "use", cap.most,
                       is_of_jobs && has_larger_jobs ? " and larger jobs with --nodes-per-job" : "");
}

} // namespace

void fit_to_site(Recipe& recipe, const batch::RunCommand& run) {
    const auto scheduler = scheduler_of(recipe);
    recipe.set_fits_caps(true);
    // Shapes may be under the same cap, or in queues that have caps of their own.
    std::map<std::pair<Of, std::string>, std::uint64_t> totals;
    for (std::uint32_t number = 0; number < count_shapes(recipe); ++number) {
        auto request = least_request(of_shape(recipe, number));
        const auto known_caps = scheduler->caps(request, environment, run);
        recipe.set_fits_caps(recipe.fits_caps() && known_caps.has_value());
        auto caps = known_caps.value_or(std::vector<batch::Cap>{});
        auto rules = scheduler->queue_rules(request, environment, run);
        const bool has_larger_jobs = !scheduler->on_each_node(request, "").empty();
        if (!has_larger_jobs) {
            rules.caps.push_back({Of::nodes_per_job, 1,
                                  recipe.scheduler().empty() ? "--submit-command"
                                                             : "rdv's way to start jobs under " + recipe.scheduler()});
        }
        auto& site = *recipe.mutable_site();
        if (rules.reserves) {
            site.set_reserves(*rules.reserves);
        }
        for (const auto* list : {&caps, &rules.caps}) {
            std::ranges::for_each(*list, [&](const auto& cap) { note_cap(site, cap, request); });
        }
        // Jobs whose size the user has chosen go to the scheduler, which then names the queue's limit itself.
        std::ranges::copy_if(rules.caps, std::back_inserter(caps),
                             [&](const auto& cap) { return recipe.counts_hosts() || cap.of == Of::seconds_per_job; });
        if (recipe.counts_hosts()) {
            check_cpus_per_host(rules.most_cpus_per_node, request);
            narrow_range(recipe, caps, request);
        }
        const auto size = recipe.counts_hosts() ? sizing_of(recipe).nodes() : 1;
        for (const auto& cap : caps) {
            auto& needed = totals[{cap.of, cap.source}];
            needed = needed_of(cap.of, request, needed);
            needed = cap.of <= Of::queued_jobs ? (needed + size - 1) / size : needed;
            if (needed > cap.most) {
                throw std::runtime_error(past_cap(cap, needed, has_larger_jobs && !recipe.counts_hosts()));
            }
        }
    }
    recipe.set_limit_ms(limit_for(recipe, recipe.least_jobs() != 1));
    recipe.set_largest_array(scheduler->largest_array(run));
}

std::string advice_on_size(const Recipe& recipe) {
    if (recipe.counts_hosts()) {
        auto sized = recipe;
        sized.set_nodes(sizing_of(recipe).nodes());
        return "plan: " + sizing_of(recipe).plan() +
               (could_share_hosts(sized) ? "; they get whole hosts, so that no two share one" : "");
    }
    const auto& site = recipe.site();
    const bool is_finer_than_need_be =
        recipe.least_jobs() > 1 && (site.most_nodes() == 0 || site.most_nodes() > nodes_of(recipe));
    if (!is_finer_than_need_be || !(site.reserves() || recipe.checkpoints())) {
        return "";
    }
    const auto least = recipe.least_jobs() * nodes_of(recipe);
    const auto most = count_members(recipe);
    return fmt::format("--nodes {} would likely finish sooner than --jobs, and idle less, because {}",
                       least < most ? fmt::format("{}:{}", least, most) : std::to_string(most),
                       site.reserves() ? recipe.scheduler() + " reserves hosts for a large job"
                                       : "separate jobs wait for each other at every time limit");
}

} // namespace rdv::submit
