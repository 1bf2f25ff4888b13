#include "launcher/step/step_options.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "batch/scripts/script.h"

namespace rdv::launch {

v1::Tolerance tolerance_of(const wire::StepOptions& options, const Variables& variables) {
    if (options.tolerance() != 0) {
        return options.tolerance() == v1::TOLERATE_RANKS ? v1::TOLERATE_RANKS : v1::TOLERATE_CHILDREN;
    }
    const auto is_on = [&](const char* name) {
        const auto found = variables.find(name);
        return found != variables.end() && batch::is_listed(found->second, "1 t true yes y enabled");
    };
    return std::ranges::any_of(std::array{"OMPI_MCA_orte_enable_recovery", "PRTE_MCA_prte_enable_recovery"}, is_on)
               ? v1::TOLERATE_CHILDREN
               : v1::TOLERATE_NOTHING;
}

Binding binding_of(const wire::StepOptions& options) {
    return {bind_to_named(options.bind_to()), options.cpus_per_rank(), options.report_bindings()};
}

std::chrono::milliseconds grace_of(const wire::StepOptions& options) {
    constexpr std::chrono::milliseconds default_grace = std::chrono::seconds(30);
    return options.has_grace_ms() ? std::chrono::milliseconds(static_cast<std::int64_t>(options.grace_ms()))
                                  : default_grace;
}

RangeList shown_ranks(const wire::StepOptions& options) {
    return RangeList::parse(options.output_from()).value_or(RangeList{});
}

std::optional<std::string> why_ranks_are_too_few(const wire::StepOptions& options, std::uint64_t ranks) {
    if (ranks == 0) {
        return std::nullopt;
    }
    if (options.stdin_rank() >= ranks) {
        return fmt::format("--stdin names rank {}, but the last rank is {}", options.stdin_rank(), ranks - 1);
    }
    // One rank of the list is enough, since a group may start with fewer jobs than it could have.
    if (!shown_ranks(options).chooses(0, static_cast<std::uint32_t>(std::min<std::uint64_t>(ranks, UINT32_MAX)))) {
        return fmt::format("--output-from names {}, but the last rank is {}", options.output_from(), ranks - 1);
    }
    return std::nullopt;
}

wire::StepOptions inherited_by_spawn(wire::StepOptions options) {
    // The root moves the files. The options that name ranks, number them or stop them are about its world alone.
    options.clear_stage();
    options.clear_collect();
    options.clear_torch();
    options.clear_output_from();
    options.clear_start_stopped();
    options.clear_stdin_rank();
    options.clear_outlives_exits();
    options.clear_facts();
    options.clear_devices_per_rank();
    options.set_no_stdin(true);
    return options;
}

} // namespace rdv::launch
