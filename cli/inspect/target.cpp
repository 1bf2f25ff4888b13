#include "cli/inspect/target.h"

#include <list>

#include <fmt/format.h>

#include "cli/options/values.h"
#include "status/attendance.h"
#include "status/submission.h"
#include "support/text.h"

namespace rdv::inspect {
namespace {

/// A healthy launcher acknowledges a question at once, so this can be short.
constexpr std::chrono::milliseconds default_host_timeout{5000};

} // namespace

void TargetArguments::add_to(CommandLine& command) {
    command.option("GROUP", "", group, "The group", CommandLine::Need::required);
    server.add_to(command);
}

void TargetArguments::add_step_to(CommandLine& command) {
    command.number("--step", "STEP", step, 0, INT64_MAX, "Only this step, by the number that `rdv status` shows");
}

void TargetArguments::add_ranks_to(CommandLine& command, const std::string& help) {
    command.option("--rank", "RANKS", ranks, help);
}

Target::Target(const TargetArguments& arguments)
    : ranks_(arguments.ranks ? cli::Value{"--rank", *arguments.ranks}.ranks() : RangeList{}),
      step_number_(arguments.step),
      timeout_(
          std::min(default_host_timeout, std::chrono::milliseconds(arguments.server.timeout_ms(default_host_timeout)))),
      name_(cli::checked_name(arguments.group, "GROUP")),
      client_(arguments.server.uri(), arguments.server.timeout_ms(cli::query_timeout)) {
    const auto status = cli::expect_success(client_.status(name_)).status();
    if (const auto* queued = queued_submission(status, name_)) {
        throw std::runtime_error(nobody_has_come(*queued));
    }
    if (status.groups().empty()) {
        throw std::runtime_error(
            fmt::format("the server knows no group {}; `rdv status` lists those that it does", in_quotes(name_)));
    }
    group_ = status.groups(0);
    find_mpi_worlds();
    std::ranges::copy_if(group_.steps(), std::back_inserter(steps_), [this](const v1::StepStatus& step) {
        return is_under_way(step) && ranks_.chooses(0, step.ranks()) &&
               (!step_number_ || std::cmp_equal(*step_number_, step.number()));
    });
}

void Target::find_mpi_worlds() {
    std::vector<WorldShare> found;
    for (const auto* steps : {&group_.scripts(), &group_.steps()}) {
        for (const auto& step : *steps) {
            if (is_under_way(step) && (step.kind() == v1::SHELL || step.kind() == v1::SCRIPT)) {
                found.push_back({step, {}});
            }
        }
    }
    if (found.empty()) {
        return;
    }
    Lease lease(client_.lease(), random_id());
    launch::wire::Question question;
    question.mutable_mpi_ranks();
    std::list<launch::Inquiry> inquiries;
    for (auto& share : found) {
        inquiries.emplace_back(client_.loop(), lease, share.step, question,
                               launch::Inquiry::Timeout{timeout_, timeout_},
                               [&share](const launch::wire::Answer& answer) {
                                   std::ranges::copy(answer.mpi_ranks(), std::back_inserter(share.ranks));
                               });
    }
    client_.loop().run_until([&] { return std::ranges::all_of(inquiries, &launch::Inquiry::is_over); });
    worlds_ = show_mpi_worlds(found, group_);
}

std::uint64_t Target::step_to_talk_to() const {
    const auto is_chosen = [this](const launch::wire::MpiRank& rank) { return ranks_.chooses(rank.rank()); };
    if (const auto world = worlds_.find(steps_.front().id()); world != worlds_.end()) {
        for (const auto& share : world->second) {
            if (std::ranges::any_of(share.ranks, is_chosen)) {
                return share.step.id();
            }
        }
    }
    return steps_.front().id();
}

void Target::require_ranks(const std::string& what) const {
    const auto refuse = [&](const std::string& why) {
        throw std::runtime_error(fmt::format("cannot {}: group {} {}", what, in_quotes(name_), why));
    };
    if (is_out_of_reach(group_)) {
        refuse("has joined through the library, so no launcher of rdv's can reach "
               "its ranks; `rdv ps` gives their hosts and process ids, for the scheduler's tools or ssh");
    }
    std::uint32_t most_ranks = 0;
    for (const auto& step : group_.steps()) {
        if (is_under_way(step) && (!step_number_ || std::cmp_equal(*step_number_, step.number()))) {
            most_ranks = std::max(most_ranks, step.ranks());
        }
    }
    if (most_ranks != 0) {
        if (!ranks_.empty() && ranks_.highest() >= most_ranks) {
            refuse(fmt::format("has no rank {}; its last is {}", ranks_.highest(), most_ranks - 1));
        }
    } else if (group_.state() == v1::GroupStatus::GATHERING) {
        refuse("is still gathering, and no rank has started");
    } else if (group_.ended_ms() != 0) {
        refuse("has " + name_of(group_.state()));
    } else {
        refuse(fmt::format("runs {} now; `rdv status` shows what it does",
                           step_number_ ? fmt::format("no step {}", *step_number_) : "no ranks"));
    }
}

void Target::require_one_step() {
    // Prefer the ranks that the user has started to those that were spawned.
    if (std::ranges::count(steps_, 0U, &v1::StepStatus::parent) == 1) {
        std::erase_if(steps_, [](const v1::StepStatus& step) { return step.parent() != 0; });
    }
    if (steps_.size() > 1) {
        throw std::runtime_error(fmt::format("steps {} of group {} are running; choose one with --step",
                                             cli::step_numbers(steps_), in_quotes(name_)));
    }
}

void Target::ask(launch::wire::Question question, std::chrono::seconds work, const OnAnswer& on_answer) {
    question.set_ranks(ranks_.text());
    std::list<Lease> leases;
    std::list<launch::Inquiry> inquiries;
    for (std::size_t index = 0; index < steps_.size(); ++index) {
        const auto inquire = [&](Lease& lease, const v1::StepStatus& step, const launch::wire::Question& asked) {
            inquiries.emplace_back(client_.loop(), lease, step, asked,
                                   launch::Inquiry::Timeout{timeout_, timeout_ + work},
                                   [&on_answer, index](const auto& answer) { on_answer(index, answer); });
        };
        if (!is_mpi_world(steps_[index])) {
            inquire(client_.lease(), steps_[index], question);
            continue;
        }
        // Several worlds may run below one step, of which a lease can make only one inquiry.
        auto& lease = index == 0 ? client_.lease() : leases.emplace_back(client_.lease(), random_id());
        for (auto [step, ranks] : worlds_.at(steps_[index].id())) {
            auto asked = question;
            RangeList chosen;
            for (const auto& rank : ranks) {
                if (ranks_.chooses(rank.rank())) {
                    chosen.add(rank.rank());
                    (*asked.mutable_pids())[rank.rank()] = rank.pid();
                }
            }
            if (!chosen.empty()) {
                asked.set_ranks(chosen.text());
                step.mutable_parts(0)->set_rank_count(chosen.highest() + 1);
                inquire(lease, step, asked);
            }
        }
    }
    client_.loop().run_until(
        [&] { return client_.is_interrupted() || std::ranges::all_of(inquiries, &launch::Inquiry::is_over); });
}

} // namespace rdv::inspect
