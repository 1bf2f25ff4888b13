#include "cli/views/why_view.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "status/summary.h"
#include "support/text.h"

namespace rdv::views {
namespace {

std::string quoted_lines(const v1::Excerpt& excerpt) {
    std::string text;
    for (auto line : excerpt.lines()) {
        std::ranges::replace(line, '\t', ' ');
        text += fmt::format("  | {}\n", printable(line));
    }
    return text;
}

std::string evidence_text(const v1::StepStatus& step) {
    const auto& evidence = step.evidence();
    const auto& failure = step.failure();
    const auto rank_of = [&](const v1::Excerpt& excerpt) {
        return fmt::format("{} on {}",
                           step.kind() == v1::SCRIPT ? "the script" : fmt::format("rank {}", excerpt.rank()),
                           printable(excerpt.host()));
    };
    std::string text;
    if (!evidence.stacks().empty()) {
        text += "\nWhere the ranks were:\n";
        for (const auto line : split(trim(evidence.stacks()), '\n')) {
            text += line.empty() ? "\n" : fmt::format("  {}\n", printable(line));
        }
    }
    // The failed rank's last lines come first. Rank 0's are added at the end if nothing else of it is shown.
    const auto own = std::ranges::find(evidence.last_lines(), failure.rank(), &v1::Excerpt::rank);
    const auto* shown = own != evidence.last_lines().end() ? &*own : nullptr;
    if (shown != nullptr) {
        text += fmt::format("\nLast lines of {}:\n{}", rank_of(*shown), quoted_lines(*shown));
    }
    bool has_rank_0 = failure.rank() == 0;
    for (const auto& error : evidence.errors()) {
        has_rank_0 |= error.rank() == 0;
        if (shown != nullptr && error.rank() == shown->rank() && error.ranks_alike() == 0 &&
            error.time_ms() >= shown->time_ms()) {
            continue;
        }
        const auto when = error.time_ms() <= step.failed_ms()
                              ? time_between(error.time_ms(), step.failed_ms()) + " before"
                              : time_between(step.failed_ms(), error.time_ms()) + " after";
        text += fmt::format("\nError of {}{}, {} the failure:\n{}", rank_of(error),
                            error.ranks_alike() == 0 ? "" : " and " + counted(error.ranks_alike(), "other rank"), when,
                            quoted_lines(error));
    }
    if (evidence.more_errors() != 0) {
        text += fmt::format("\nOther errors came from {}.\n", counted(evidence.more_errors(), "more rank"));
    }
    // Many programs print only from rank 0, and in words that are not recognized as an error, so show its last lines
    // too.
    if (const auto first = std::ranges::find(evidence.last_lines(), 0U, &v1::Excerpt::rank);
        !has_rank_0 && first != evidence.last_lines().end()) {
        text += fmt::format("\nLast lines of {}:\n{}", rank_of(*first), quoted_lines(*first));
    }
    return text;
}

} // namespace

std::string why_text(const Diagnosis& diagnosis) {
    auto text = fmt::format("Group {}: {}\n", printable(diagnosis.group), fmt::join(diagnosis.lines, "\n  "));
    if (diagnosis.waiting_host_ms + diagnosis.running_host_ms != 0) {
        text += fmt::format("  {}\n", host_hours_text(diagnosis.waiting_host_ms, diagnosis.running_host_ms));
    }
    if (diagnosis.step != nullptr) {
        text += evidence_text(*diagnosis.step);
    }
    if (!diagnosis.files.empty()) {
        text += "\nFiles to read:\n";
        for (const auto& file : diagnosis.files) {
            text += fmt::format("  {}  from {}\n", printable(file.path), file.about);
        }
    }
    return text;
}

} // namespace rdv::views
