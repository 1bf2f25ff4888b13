#include "server/core/steps/silence.h"

namespace rdv::core {
namespace {

std::vector<const Step*> watched_with(const Group& group, const Step& root) {
    std::vector steps{&root};
    for (const auto number : root.spawned) {
        steps.push_back(&group.steps.at(number));
    }
    if (root.is_script()) {
        for (const auto& [number, step] : group.steps) {
            if (step.kind == v1::SHELL) {
                steps.push_back(&step);
            }
        }
    }
    return steps;
}

bool has_ranks(const Step& step, const Part& part) {
    return !step.failure && part.done_ms == 0 && !part.ranks_gone && step.ranks_left_in(part) > 0;
}

} // namespace

bool is_first_with_ranks(const Group& group, const Step& root, const Part& part) {
    const auto first_in = [](const Step& step) {
        return std::ranges::find_if(step.parts, [&](const Part& one) { return has_ranks(step, one); });
    };
    if (const auto own = first_in(root); own != root.parts.end()) {
        return &*own == &part;
    }
    for (const auto* step : watched_with(group, root)) {
        if (const auto first = first_in(*step); first != step->parts.end()) {
            return &*first == &part;
        }
    }
    return false;
}

std::int64_t confirmed_silence_ms(const Group& group, const Step& root) {
    std::optional<std::int64_t> until_ms;
    for (const auto* step : watched_with(group, root)) {
        // A spawn that waits for a host keeps all the ranks waiting.
        if (step->state() == Step::State::queued) {
            return 0;
        }
        for (const auto& part : step->parts) {
            if (has_ranks(*step, part)) {
                until_ms = std::min(until_ms.value_or(INT64_MAX), part.silent_until_ms);
            }
        }
    }
    return std::max<std::int64_t>(until_ms.value_or(0) - root.alive_ms, 0);
}

} // namespace rdv::core
