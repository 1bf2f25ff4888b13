#include "cli/submit/registry.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "cli/command.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

/// The group's name follows. The value is "ID SUBMITTED_MS SCHEDULER SCHEDULER_ID...".
constexpr std::string_view record_prefix = "rdv/submitted/";

std::string record_name(const std::string& group) {
    return std::string(record_prefix) + group;
}

std::string claim_name(const std::string& group) {
    return "rdv/submitting/" + group;
}

} // namespace

bool has_ended(const v1::GroupStatus& group) {
    return group.state() == v1::GroupStatus::FINISHED || group.state() == v1::GroupStatus::FAILED;
}

v1::Reply Registry::call(v1::Request request, v1::Error::Code tolerated) {
    auto reply = client_.call(std::move(request));
    return reply.error().code() == tolerated ? reply : cli::expect_success(std::move(reply));
}

void Registry::unpublish(const std::string& name) {
    v1::Request request;
    request.mutable_unpublish()->set_name(name);
    call(request, v1::Error::NOT_FOUND);
}

bool Registry::is_in_use(const std::string& group) {
    const auto newest = newest_group(group);
    if (newest && !has_ended(*newest)) {
        return true;
    }
    const auto earlier = recorded(group);
    return earlier && !(newest && earlier->is_part_of(*newest)) && earlier->live_jobs() != 0;
}

bool Registry::claim(const std::string& group) {
    v1::Request request;
    request.mutable_publish()->set_name(claim_name(group));
    if (call(request, v1::Error::EXISTS).has_error()) {
        return false;
    }
    const bool in_use = is_in_use(group);
    if (in_use) {
        unpublish(claim_name(group));
    }
    return !in_use;
}

void Registry::record(const std::string& group, const Submission& submission) {
    v1::Request request;
    auto& publish = *request.mutable_publish();
    publish.set_name(record_name(group));
    publish.set_value(fmt::format("{} {} {} {}", submission.id, submission.submitted_ms, submission.scheduler,
                                  fmt::join(submission.scheduler_ids, " ")));
    publish.set_persistent(true);
    publish.set_replace(true);
    call(request);
    unpublish(claim_name(group));
}

std::optional<Submission> Registry::recorded(const std::string& group) {
    v1::Request request;
    request.mutable_lookup()->set_name(record_name(group));
    const auto reply = call(request, v1::Error::NOT_FOUND);
    const auto words = split(trim(reply.value()), ' ');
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
    }
}

std::optional<Submission> Registry::queued(const std::string& group, const v1::Status& status) {
    const auto newest = std::ranges::find(status.groups(), group, &v1::GroupStatus::name);
    const bool is_known = newest != status.groups().end();
    if (is_known && !has_ended(*newest)) {
        return std::nullopt;
    }
    const auto submission = recorded(group);
    return submission && is_known && newest->ended_ms() > submission->submitted_ms ? std::nullopt : submission;
}

std::map<std::string, Submission> Registry::all_queued(const v1::Status& status) {
    std::map<std::string, Submission> found;
    for (const auto& name : status.names()) {
        if (name.name().starts_with(record_prefix)) {
            const auto group = name.name().substr(record_prefix.size());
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

std::uint64_t Registry::cancel(const std::string& group, const std::string& submission) {
    v1::Request request;
    request.mutable_cancel_group()->set_name(group);
    request.mutable_cancel_group()->set_submission(submission);
    const auto reply = call(request);
    return reply.status().groups().empty() ? 0 : static_cast<std::uint64_t>(reply.status().groups(0).members_size());
}

} // namespace rdv::submit
