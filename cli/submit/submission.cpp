#include "cli/submit/submission.h"

#include <algorithm>
#include <filesystem>

#include <fmt/ranges.h>

#include "cli/command.h"
#include "cli/submit/shell.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

/// Long enough for `rdv status` to find it while the jobs are queued. After that the first job starts another.
constexpr auto server_idle_seconds = "3600";

/// The value is "ID SCHEDULER SCHEDULER_ID...".
std::string record_name(const std::string& group) {
    return "rdv-submit/" + group;
}

std::string claim_name(const std::string& group) {
    return "rdv-submitting/" + group;
}

} // namespace

std::optional<std::size_t> Submission::live_jobs() const {
    const auto* known = find_scheduler(scheduler);
    if (known == nullptr || scheduler_ids.empty()) {
        return std::nullopt;
    }
    return count_live_jobs(*known, scheduler_ids, run_shell(fill_in(known->list, {{"ids", scheduler_ids}})));
}

bool Submission::withdraw() const {
    const auto* known = find_scheduler(scheduler);
    if (known == nullptr || scheduler_ids.empty()) {
        return false;
    }
    const auto command = fill_in(known->withdraw, {{"ids", scheduler_ids}});
    // Schedulers also complain of jobs that have just ended by themselves.
    if (const auto outcome = run_shell(command);
        outcome.status != 0 && live_jobs() != 0 && run_shell(command).status != 0) {
        throw std::runtime_error("cannot withdraw the queued jobs, which will leave as soon as they start: " +
                                 describe_failure(command, outcome));
    }
    return true;
}

std::string Submission::describe() const {
    if (scheduler_ids.empty()) {
        return "submission " + id;
    }
    return scheduler_ids.size() == 1
               ? fmt::format("{} job {}", scheduler, scheduler_ids.front())
               : fmt::format("{} jobs {} to {}", scheduler, scheduler_ids.front(), scheduler_ids.back());
}

bool Submission::is_part_of(const v1::GroupStatus& group) const {
    return std::ranges::count(group.submissions(), id) > 0 ||
           std::ranges::any_of(group.members(), [&](const auto& member) { return member.job().submission() == id; });
}

bool has_ended(const v1::GroupStatus& group) {
    return group.state() == v1::GroupStatus::FINISHED || group.state() == v1::GroupStatus::FAILED;
}

void ensure_server(const std::string& uri_file) {
    const auto sibling = std::filesystem::read_symlink("/proc/self/exe").replace_filename("rdv-server");
    const auto command = shell_words({std::filesystem::exists(sibling) ? sibling.string() : "rdv-server", "--autostart",
                                      "--daemonize", "--idle-exit", server_idle_seconds, "--report-uri", uri_file});
    if (const auto outcome = run_shell(command); outcome.status != 0) {
        throw std::runtime_error("cannot start a server: " + describe_failure(command, outcome));
    }
}

v1::Reply Registry::call(v1::Request request, v1::Error::Code tolerated) {
    request.set_timeout_ms(timeout_ms_);
    auto reply = session_.call_and_wait(std::move(request));
    return reply.error().code() == tolerated ? reply : cli::expect_success(std::move(reply));
}

void Registry::unpublish(const std::string& name) {
    v1::Request request;
    request.mutable_unpublish()->set_name(name);
    call(request, v1::Error::NOT_FOUND);
}

bool Registry::is_in_use(const std::string& group) {
    const auto newest = status(group);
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
    publish.set_value(
        fmt::format("{} {} {}", submission.id, submission.scheduler, fmt::join(submission.scheduler_ids, " ")));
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
    if (words.empty() || words[0].empty()) {
        return std::nullopt;
    }
    Submission submission{.id = std::string(words[0])};
    if (words.size() > 2) {
        submission.scheduler = words[1];
        submission.scheduler_ids = Words(words.begin() + 2, words.end());
    }
    return submission;
}

void Registry::forget(const std::string& group, const Submission& submission) {
    if (const auto current = recorded(group); current && current->id == submission.id) {
        unpublish(record_name(group));
    }
}

std::optional<v1::GroupStatus> Registry::status(const std::string& group) {
    v1::Request request;
    request.mutable_get_status()->set_group(group);
    const auto reply = call(request, v1::Error::NOT_FOUND);
    return reply.status().groups().empty() ? std::nullopt : std::optional(reply.status().groups(0));
}

int Registry::cancel(const std::string& group, const std::string& submission) {
    v1::Request request;
    request.mutable_cancel_group()->set_name(group);
    request.mutable_cancel_group()->set_submission(submission);
    const auto reply = call(request);
    return reply.status().groups().empty() ? 0 : reply.status().groups(0).members_size();
}

} // namespace rdv::submit
