#include "cli/binding_options.h"

#include "support/text.h"

namespace rdv::cli {

void BindingOptions::add_to(CommandLine& command) {
    command.option("--bind-to", "UNIT", bind_to_,
                   "Bind each rank to its share of the CPUs (the default), or to: core, numa, none");
    command.number("--cpus-per-rank", "C", cpus_per_rank_, 1, launch::Binding::most_cpus,
                   "Give each rank C CPUs, and as many threads");
    command.flag("--report-bindings", report_, "Say which CPUs each rank has");
}

launch::Binding BindingOptions::checked() const {
    const auto unit = launch::bind_to_named(bind_to_.value_or(""));
    if (bind_to_ && !unit) {
        throw UsageError("--bind-to takes share, core, numa or none, not " + in_quotes(*bind_to_));
    }
    return {unit, static_cast<std::uint32_t>(cpus_per_rank_.value_or(0)), report_};
}

std::vector<std::string> BindingOptions::words() const {
    std::vector<std::string> words;
    if (bind_to_ || cpus_per_rank_) {
        // Where a scheduler does not confine its jobs, every user's ranks would take a host's first cores.
        words.push_back("--bind-to=" + bind_to_.value_or("share"));
    }
    if (cpus_per_rank_) {
        words.push_back("--cpus-per-rank=" + std::to_string(*cpus_per_rank_));
    }
    if (report_) {
        words.emplace_back("--report-bindings");
    }
    return words;
}

} // namespace rdv::cli
