#include "cli/submit/registry.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "cli/command.h"
#include "proto/limits.h"
#include "proto/submissions.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

/// The value is "ID SUBMITTED_MS SCHEDULER SCHEDULER_ID...".
std::string record_name(const std::string& group) {
    return std::string(submission_prefix) + group;
}

std::string lock_name(const std::string& group) {
    return "rdv/submitting/" + group;
}

std::string recipe_name(const std::string& group) {
    return "rdv/recipe/" + group;
}

/// The value is the id of the latest submission that has had a job start.
std::string start_name(const std::string& group) {
    return "rdv/started/" + group;
}

std::string leader_name(const Submission& submission) {
    return "rdv/supervisor/" + submission.id;
}

} // namespace

v1::Reply Registry::call(v1::Request request, v1::Error::Code tolerated) {
    auto reply = client_.call(std::move(request));
    return reply.error().code() == tolerated ? reply : cli::expect_success(std::move(reply));
}

void Registry::unpublish(const std::string& name) {
    v1::Request request;
    request.mutable_unpublish()->set_name(name);
    call(request, v1::Error::NOT_FOUND);
}

std::optional<std::string> Registry::lookup(const std::string& name) {
    v1::Request request;
    request.mutable_lookup()->set_name(name);
    const auto reply = call(request, v1::Error::NOT_FOUND);
    return reply.has_error() ? std::nullopt : std::optional(reply.value());
}

bool Registry::hold(const std::string& name, const std::string& value) {
    v1::Request request;
    request.mutable_publish()->set_name(name);
    request.mutable_publish()->set_value(value);
    return !call(request, v1::Error::EXISTS).has_error();
}

void Registry::store(const std::string& name, const std::string& value) {
    v1::Request request;
    auto& publish = *request.mutable_publish();
    publish.set_name(name);
    publish.set_value(value);
    publish.set_persistent(true);
    publish.set_replace(true);
    call(request);
}

bool Registry::is_in_use(const std::string& group) {
    const auto newest = newest_group(group);
    const auto earlier = recorded(group);
    const bool is_earliers = newest && earlier && is_part_of(earlier->id, *newest);
    if (!newest || has_ended(*newest)) {
        return earlier && (!is_earliers || may_form_again(*newest)) &&
               earlier->live_jobs().value_or(is_earliers ? 0 : 1) != 0;
    }
    // A group that may restart outlasts all its jobs.
    const bool is_deserted = is_earliers && jobs_present(*newest) == 0 && earlier->live_jobs() == 0;
    if (is_deserted) {
        cancel(group, earlier->id, "none of its jobs was left, and its name was submitted again");
    }
    return !is_deserted;
}

bool Registry::lock(const std::string& group) {
    return hold(lock_name(group), "");
}

void Registry::unlock(const std::string& group) {
    unpublish(lock_name(group));
}

bool Registry::claim(const std::string& group) {
    if (!lock(group)) {
        return false;
    }
    const bool in_use = is_in_use(group);
    if (in_use) {
        unlock(group);
    }
    return !in_use;
}

bool Registry::lead(const Submission& submission, const std::string& token) {
    const auto leader = lookup(leader_name(submission));
    return leader ? *leader == token : hold(leader_name(submission), token);
}

void Registry::resign(const Submission& submission) {
    unpublish(leader_name(submission));
}

void Registry::record(const Recipe& recipe, const Submission& submission) {
    store(recipe_name(recipe.group()), recipe.SerializeAsString());
    store(record_name(recipe.group()), fmt::format("{} {} {} {}", submission.id, submission.submitted_ms,
                                                   submission.scheduler, fmt::join(submission.scheduler_ids, " ")));
}

std::optional<Recipe> Registry::recipe(const std::string& group) {
    Recipe found;
    const auto value = lookup(recipe_name(group));
    return value && found.ParseFromString(*value) ? std::optional(found) : std::nullopt;
}

void Registry::note_start(const std::string& group, const std::string& submission) {
    if (lookup(start_name(group)) != submission) {
        store(start_name(group), submission);
    }
}

std::optional<Submission> Registry::recorded(const std::string& group) {
    const auto value = lookup(record_name(group)).value_or("");
    const auto words = split(trim(value), ' ');
    if (words.size() < 2) {
        return std::nullopt;
    }
    Submission submission{.id = std::string(words[0]), .submitted_ms = parse_integer(words[1]).value_or(0)};
    if (words.size() > 3) {
        submission.scheduler = words[2];
        submission.scheduler_ids = Words(words.begin() + 3, words.end());
    }
    return submission;
}

void Registry::forget(const std::string& group, const Submission& submission) {
    if (const auto current = recorded(group); current && current->id == submission.id) {
        unpublish(record_name(group));
        unpublish(recipe_name(group));
        unpublish(start_name(group));
    }
}

std::optional<Submission> Registry::queued(const std::string& group, const v1::Status& status) {
    const auto newest = std::ranges::find(status.groups(), group, &v1::GroupStatus::name);
    const bool is_known = newest != status.groups().end();
    if (is_known && !has_ended(*newest)) {
        return std::nullopt;
    }
    auto submission = recorded(group);
    if (!submission || (is_known && newest->ended_ms() > submission->submitted_ms)) {
        return std::nullopt;
    }
    submission->has_started = lookup(start_name(group)) == submission->id;
    return submission;
}

std::map<std::string, Submission> Registry::all_queued(const v1::Status& status) {
    std::map<std::string, Submission> found;
    for (const auto& name : status.names()) {
        if (name.name().starts_with(submission_prefix)) {
            const auto group = name.name().substr(submission_prefix.size());
            if (const auto submission = queued(group, status)) {
                found.emplace(group, *submission);
            }
        }
    }
    return found;
}

std::optional<v1::GroupStatus> Registry::newest_group(const std::string& group) {
    const auto reply = cli::expect_success(client_.status(group));
    return reply.status().groups().empty() ? std::nullopt : std::optional(reply.status().groups(0));
}

std::uint64_t Registry::cancel(const std::string& group, const std::string& submission, const std::string& reason) {
    v1::Request request;
    request.mutable_cancel_group()->set_name(group);
    request.mutable_cancel_group()->set_submission(submission);
    request.mutable_cancel_group()->set_reason(std::string(utf8_prefix(printable(reason), limits::label_bytes)));
    const auto reply = call(request);
    return reply.status().groups().empty() ? 0 : jobs_present(reply.status().groups(0));
}

std::optional<Submission> Registry::withdraw_queued_hold(const std::string& group) {
    auto submission = queued(group, cli::expect_success(client_.status(group)).status());
    if (!submission || !recipe(group).value_or(Recipe{}).held()) {
        return std::nullopt;
    }
    cancel(group, submission->id, "it was released before any of its jobs had come");
    forget(group, *submission);
    static_cast<void>(submission->withdraw({}));
    return submission;
}

} // namespace rdv::submit
