// `rdv cancel`.
#include <algorithm>
#include <memory>

#include <fmt/core.h>

#include "cli/command.h"
#include "cli/submit/ending.h"
#include "status/attendance.h"
#include "status/submission.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

int cancel_jobs(const ServerOptions& options, const std::string& group) {
    BlockingClient client(options.uri(), options.timeout_ms(query_timeout));
    v1::Request request;
    request.mutable_cancel_group()->set_name(group);
    const auto reply = expect_success(client.call(std::move(request)));
    const bool was_active = !reply.status().groups().empty();
    const auto submissions = expect_success(client.status(group)).status().submissions();
    const bool can_see_queue = !submissions.empty();
    const bool was_unfinished = !std::ranges::all_of(submissions, &v1::Submission::withdrawn);
    if (was_active) {
        const auto& before = reply.status().groups(0);
        tell_user(fmt::format("cancelled group {} and released {}", in_quotes(group),
                              counted(jobs_present(before), member_noun(before))));
        if (before.state() == v1::GroupStatus::RUNNING && can_see_queue) {
            tell_user(fmt::format("its ranks have {} to end; Ctrl-C ends only this wait",
                                  format_duration(std::chrono::milliseconds(before.policy().grace_ms()))));
        }
    }
    if (!submit::withdraw_jobs(client, group, submit::limits_for(options)) && !was_active && !was_unfinished) {
        throw std::runtime_error(fmt::format("no group {} is queued, gathers or runs", in_quotes(group)));
    }
    if (!can_see_queue) {
        tell_user("jobs that are still queued for it stay so; those of its submission leave as soon as they start");
    }
    return 0;
}

} // namespace

void add_cancel_command(CommandLine& rdv) {
    auto& command = rdv.subcommand("cancel", "End a group: release its jobs, and withdraw those that are queued");
    const auto server = std::make_shared<ServerOptions>();
    const auto group = std::make_shared<std::string>();
    command.option("GROUP", "", *group, "The group", CommandLine::Need::required);
    server->add_to(command);
    command.examples({"rdv cancel solver"});
    command.action([server, group] { return cancel_jobs(*server, checked_name(*group, "GROUP")); });
}

} // namespace rdv::cli
