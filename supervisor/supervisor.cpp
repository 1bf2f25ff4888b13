#include "supervisor/supervisor.h"

#include <fmt/core.h>

#include "cli/submit/shapes.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

/// Many sites let only some hosts talk to the scheduler.
constexpr int most_tries_of_silent_scheduler = 5;

} // namespace

Supervisor::Supervisor(cli::Client& client, Recipe recipe, Submission submission)
    : registry_(client), recipe_(std::move(recipe)), submission_(std::move(submission)),
      upkeeps_(static_cast<std::size_t>(count_shapes(recipe_))), token_(std::to_string(random_id())),
      can_ask_scheduler_(!submission_.scheduler_ids.empty()) {}

bool Supervisor::leads() {
    const bool is_leader = can_ask_scheduler_ && registry_.lead(submission_, token_);
    if (is_leader && !has_led_) {
        reload();
    }
    has_led_ = is_leader;
    return is_leader;
}

void Supervisor::resign() {
    if (std::exchange(has_led_, false)) {
        registry_.resign(submission_);
    }
}

bool Supervisor::reload() {
    auto recipe = registry_.recipe(recipe_.group());
    auto submission = registry_.recorded(recipe_.group());
    if (!recipe || !submission || recipe->submission() != submission_.id || submission->id != submission_.id) {
        return false;
    }
    recipe_ = std::move(*recipe);
    submission_ = std::move(*submission);
    return true;
}

const Submission& Supervisor::current_submission() {
    reload();
    return submission_;
}

void Supervisor::submit_more(int shape, const Decision& decision, const Queue& queue, std::int64_t now_ms) {
    auto& upkeep = upkeeps_.at(static_cast<std::size_t>(shape));
    const auto submitted_before = recipe_.submitted_jobs();
    if (!registry_.lock(recipe_.group())) {
        return;
    }
    // `rdv submit --add` or `rdv cancel` may have come in between.
    if (reload() && recipe_.submitted_jobs() == submitted_before) {
        // A long run would otherwise ask about every job that it has ever had.
        const auto listed = submission_.of_shape(recipe_, shape).scheduler_ids;
        const auto is_over = [&](const std::string& id) {
            return !queue.live_ids.empty() && !queue.live_ids.contains(id) && std::ranges::count(listed, id) > 0;
        };
        std::erase_if(submission_.scheduler_ids, is_over);
        for (auto& each : *recipe_.mutable_shapes()) {
            auto& ids = *each.mutable_shape_ids();
            ids.erase(std::remove_if(ids.begin(), ids.end(), is_over), ids.end());
        }
        const auto known = submission_.scheduler_ids.size();
        const auto refusal = submission_.extend(recipe_, shape, decision.jobs, now_ms, Variables::submitters);
        if (!refusal) {
            upkeep.count_replacements(recipe_, decision.jobs);
            tell_user(fmt::format("group {}: submitted {} more as {}, because {}", in_quotes(recipe_.group()),
                                  decision.jobs, submission_.describe(known), decision.why));
        } else if (upkeep.note_refusal(*refusal); std::exchange(last_refusal_, *refusal) != *refusal) {
            tell_user(fmt::format("group {}: cannot submit more jobs, and will try again: {}",
                                  in_quotes(recipe_.group()), *refusal));
        }
        registry_.record(recipe_, submission_);
    }
    registry_.unlock(recipe_.group());
}

std::uint64_t Supervisor::idle_ms() const {
    return static_cast<std::uint64_t>(std::ranges::min_element(upkeeps_, {}, &Upkeep::idle_ms)->idle_ms());
}

std::optional<std::string> Supervisor::tend(const v1::GroupStatus& group, std::int64_t now_ms) {
    for (int shape = 0; shape < count_shapes(recipe_); ++shape) {
        if (const auto why = tend_shape(shape, group, now_ms)) {
            return recipe_.shapes().empty() ? *why : fmt::format("of shape {} {}", shape + 1, *why);
        }
    }
    return std::nullopt;
}

std::optional<std::string> Supervisor::tend_shape(int shape, const v1::GroupStatus& group, std::int64_t now_ms) {
    auto& upkeep = upkeeps_.at(static_cast<std::size_t>(shape));
    upkeep.observe(of_shape(recipe_, shape), group, now_ms);
    if (!upkeep.wants_listing()) {
        return std::nullopt;
    }
    reload();
    const auto queue = submission_.of_shape(recipe_, shape).queue();
    scheduler_has_answered_ |= queue.has_value();
    if (!scheduler_has_answered_ && ++unanswered_listings_ == most_tries_of_silent_scheduler) {
        tell_user(
            fmt::format("{} does not answer this host, so no lost job is replaced from here", recipe_.scheduler()));
        can_ask_scheduler_ = false;
        resign();
    }
    const auto decision = upkeep.decide(of_shape(recipe_, shape), queue);
    if (decision.kind == Decision::Kind::submit && queue) {
        submit_more(shape, decision, *queue, now_ms);
    } else if (decision.kind == Decision::Kind::withdraw_queued && queue) {
        submission_.withdraw_queued(*queue);
        tell_user(fmt::format("group {}: withdrew {} that it cannot need", in_quotes(recipe_.group()),
                              counted(queue->queued.size(), "queued job")));
    }
    return decision.kind == Decision::Kind::give_up ? std::optional(decision.why) : std::nullopt;
}

void Supervisor::clear_up_after(const v1::GroupStatus& group) {
    if (may_form_again(group)) {
        return;
    }
    if (const auto queue = current_submission().queue()) {
        submission_.withdraw_queued(*queue);
        registry_.forget(recipe_.group(), submission_);
    }
}

} // namespace rdv::submit
