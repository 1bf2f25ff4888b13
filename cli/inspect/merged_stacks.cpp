#include "cli/inspect/merged_stacks.h"

#include <algorithm>
#include <cctype>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "launcher/inspection/stack_text.h"
#include "support/range_list.h"
#include "support/text.h"

namespace rdv::inspect {
namespace {

using launch::wire::Frame;

/// As MPI_Barrier, PMPI_Barrier or pmpi_barrier_: the name that the program has called, if it is one of MPI's.
std::string mpi_call_of(const Frame& frame) {
    std::string_view name = frame.function();
    name.remove_prefix(name.starts_with("PMPI") || name.starts_with("pmpi") ? 1 : 0);
    const bool is_c_call = name.starts_with("MPI_") || name.starts_with("MPIX_");
    // A program may well have a function mpi_setup of its own.
    const bool is_fortran_call = launch::is_mpi_library(frame.module()) && name.find("mpi_") <= 1;
    return is_c_call || is_fortran_call ? std::string(name) : "";
}

/// Innermost first, without the C library's start-up.
std::vector<Frame> frames_to_show(const launch::wire::Thread& thread, bool inside_mpi) {
    std::vector<Frame> all;
    for (const auto& frame : thread.frames()) {
        if (!all.empty() && (all.back().function() == "main" || frame.function().starts_with("__libc_start_"))) {
            break;
        }
        all.push_back(frame);
    }
    if (inside_mpi) {
        return all;
    }
    std::vector<Frame> shown;
    bool is_in_mpi = false;
    // This is the module that has called MPI. A deeper frame of that module is a callback, such as a user's reduction.
    std::optional<std::string> caller;
    for (auto frame = all.rbegin(); frame != all.rend(); ++frame) {
        if (is_in_mpi && frame->module() != caller) {
            continue;
        }
        const auto call = mpi_call_of(*frame);
        is_in_mpi = !call.empty() || launch::is_mpi_library(frame->module());
        if (is_in_mpi) {
            const bool is_shared = !shown.empty() && shown.back().module() != frame->module();
            caller = is_shared ? std::optional(shown.back().module()) : std::nullopt;
            frame->set_function(call);
            frame->clear_source();
            frame->clear_offset();
        }
        shown.push_back(*frame);
    }
    return {shown.rbegin(), shown.rend()};
}

/// The key includes a frame's offset, which tells two calls of one function apart. It leaves out that of the innermost
/// frame, which changes all the time.
std::string key_of(const Frame& frame, bool is_innermost) {
    const auto place = frame.source().empty() ? std::to_string(frame.offset()) : frame.source();
    return fmt::format("{}\n{}\n{}\n", frame.function(), frame.module(), is_innermost ? "" : place);
}

std::string frame_text(const Frame& frame) {
    const auto name = frame.function().empty() ? "??" : frame.function();
    if (!frame.source().empty()) {
        return fmt::format("{} at {}", name, frame.source());
    }
    const auto offset = frame.offset() == 0 ? "" : fmt::format("+{:#x}", frame.offset());
    return frame.module().empty() ? name : fmt::format("{} in {}{}", name, frame.module(), offset);
}

RangeList as_ranges(const std::vector<std::uint32_t>& ranks) {
    RangeList list;
    for (const auto rank : ranks) {
        list.add(rank);
    }
    return list;
}

std::vector<std::string> hosts_of(const v1::StepStatus& step, const std::vector<std::uint32_t>& ranks) {
    std::set<std::string> hosts;
    for (const auto rank : ranks) {
        const auto beyond = std::ranges::upper_bound(step.parts(), rank, {}, &v1::PartStatus::first_rank);
        if (beyond != step.parts().begin()) {
            hosts.insert(std::prev(beyond)->host());
        }
    }
    std::vector sorted(hosts.begin(), hosts.end());
    std::ranges::sort(sorted, naturally_before);
    return sorted;
}

std::string as_sentence(std::string text) {
    text.front() = static_cast<char>(std::toupper(static_cast<unsigned char>(text.front())));
    return text;
}

} // namespace

std::string describe_ranks(const v1::StepStatus& step, const std::vector<std::uint32_t>& ranks) {
    constexpr std::size_t most_named_hosts = 3;
    const auto list = as_ranges(ranks);
    const auto hosts = hosts_of(step, ranks);
    return printable(fmt::format(
        "{} on {}", list.size() == 1 ? "rank " + list.text() : fmt::format("{} ranks ({})", list.size(), list.text()),
        hosts.size() > most_named_hosts ? counted(hosts.size(), "host") : fmt::to_string(fmt::join(hosts, ", "))));
}

void MergedStacks::add(const launch::wire::Answer& answer) {
    if (answer.threads().empty()) {
        troubles_[answer.trouble()].push_back(answer.rank());
    }
    for (const auto& thread : answer.threads()) {
        const bool is_main = &thread == &answer.threads(0);
        add_thread(answer.rank(), {.frames = frames_to_show(thread, inside_mpi_),
                                   .is_main = is_main,
                                   .is_stopped = is_main && answer.process().state() == "stopped"});
    }
}

void MergedStacks::add_thread(std::uint32_t rank, Stack stack) {
    if (stack.frames.empty()) {
        stack.frames.emplace_back();
    }
    auto key = fmt::format("{} {}\n", stack.is_main, stack.is_stopped);
    for (const auto& frame : stack.frames) {
        key += key_of(frame, &frame == &stack.frames.front());
    }
    auto& known = stacks_.try_emplace(key, stack).first->second;
    known.ranks.push_back(rank);
    auto& innermost = known.frames.front();
    if (innermost.source() != stack.frames.front().source()) {
        innermost.set_source(innermost.source().substr(0, innermost.source().find(':')));
    }
    if (innermost.offset() != stack.frames.front().offset()) {
        innermost.clear_offset();
    }
}

bool MergedStacks::is_complete() const {
    return troubles_.size() == troubles_.count("exited");
}

std::vector<const MergedStacks::Stack*> MergedStacks::rarest_first() const {
    std::vector<std::pair<std::tuple<bool, std::size_t, std::uint32_t>, const Stack*>> order;
    order.reserve(stacks_.size());
    for (const auto& [key, stack] : stacks_) {
        order.push_back({{!stack.is_main, stack.ranks.size(), std::ranges::min(stack.ranks)}, &stack});
    }
    std::ranges::stable_sort(order, {}, [](const auto& entry) { return entry.first; });
    std::vector<const Stack*> stacks;
    std::ranges::transform(order, std::back_inserter(stacks), [](const auto& entry) { return entry.second; });
    return stacks;
}

std::string MergedStacks::headline(const std::vector<const Stack*>& stacks) const {
    std::size_t ranks = 0;
    std::size_t different = 0;
    std::vector<std::uint32_t> alone;
    for (const auto* stack : stacks) {
        ranks += stack->is_main ? stack->ranks.size() : 0;
        different += stack->is_main ? 1 : 0;
        if (stack->is_main && stack->ranks.size() == 1) {
            alone.push_back(stack->ranks.front());
        }
    }
    if (different <= 1) {
        return ranks == 0 ? "No stacks." : ranks == 1 ? "1 stack." : fmt::format("{} ranks have one stack.", ranks);
    }
    auto text = fmt::format("{} ranks have {} different stacks.", ranks, different);
    if (!alone.empty() && 2 * alone.size() < ranks) {
        text += fmt::format(" {} {} from all others.", as_sentence(describe_ranks(step_, alone)),
                            alone.size() == 1 ? "differs" : "each differ");
    }
    return text;
}

std::string MergedStacks::text() const {
    const auto stacks = rarest_first();
    auto text = headline(stacks) + "\n";
    for (const auto& [trouble, ranks] : troubles_) {
        text += fmt::format("No stack from {}: {}\n", describe_ranks(step_, ranks), printable(trouble));
    }
    for (const auto* stack : stacks) {
        const auto who = describe_ranks(step_, stack->ranks);
        text += fmt::format("\n{}{}:\n",
                            stack->is_main ? as_sentence(who)
                                           : fmt::format("{} of {}", counted(stack->ranks.size(), "other thread"), who),
                            stack->is_stopped ? ", stopped" : "");
        for (const auto& frame : stack->frames) {
            text += "    " + printable(frame_text(frame)) + "\n";
        }
    }
    return text;
}

std::string stacks_json(const std::string& group, const std::vector<MergedStacks>& steps) {
    using Json = nlohmann::ordered_json;
    const auto or_null = [](const auto& value) {
        return value == std::decay_t<decltype(value)>{} ? Json() : Json(value);
    };
    Json json{{"group", group}, {"stacks", Json::array()}, {"missing", Json::array()}};
    for (const auto& merged : steps) {
        const auto add_entry = [&](const char* list, const std::vector<std::uint32_t>& ranks) -> Json& {
            return json[list].emplace_back(Json{{"step", merged.step_.number()},
                                                {"ranks", std::set(ranks.begin(), ranks.end())},
                                                {"hosts", hosts_of(merged.step_, ranks)}});
        };
        for (const auto* stack : merged.rarest_first()) {
            auto& entry = add_entry("stacks", stack->ranks);
            entry.update(
                {{"main_thread", stack->is_main}, {"threads", stack->ranks.size()}, {"stopped", stack->is_stopped}});
            for (const auto& frame : stack->frames) {
                entry["frames"].push_back({{"function", or_null(frame.function())},
                                           {"source", or_null(frame.source())},
                                           {"module", or_null(frame.module())},
                                           {"offset", or_null(frame.offset())}});
            }
        }
        for (const auto& [trouble, ranks] : merged.troubles_) {
            add_entry("missing", ranks)["why"] = trouble;
        }
    }
    return json.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

} // namespace rdv::inspect
