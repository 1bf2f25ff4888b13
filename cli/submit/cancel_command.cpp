// `rdv cancel`.
#include <memory>

#include <fmt/core.h>

#include "cli/command.h"
#include "cli/submit/registry.h"
#include "cli/submit/server_file.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

int cancel_jobs(const ServerOptions& options, const std::string& group) {
    const auto timeout_ms = options.timeout_ms(patience_for_queries);
    Client client(submit::server_with_records(options), timeout_ms);
    submit::Registry registry(client);
    const auto newest = registry.newest_group(group);
    const auto submission = registry.recorded(group);
    const auto live = submission ? submission->live_jobs() : 0;
    const bool is_due = submission && live != 0 &&
                        !(newest && submit::has_ended(*newest) && submit::is_part_of(submission->id, *newest));
    const bool is_active = newest && !submit::has_ended(*newest);
    if (is_active || is_due) {
        const auto present = registry.cancel(group, is_due ? submission->id : "", "");
        tell_user(fmt::format("cancelled group {} and released {}", in_quotes(group), counted(present, "job")));
    }
    if (submission) {
        registry.forget(group, *submission);
    }
    const std::chrono::milliseconds grace(newest ? newest->policy().grace_ms() : 0);
    if (is_active && live > 0U && newest->state() == v1::GroupStatus::RUNNING) {
        tell_user(fmt::format("its ranks have {} to end; Ctrl-C ends only this wait", format_duration(grace)));
    }
    const bool withdrew = submission && (is_due || live > 0U) && submission->withdraw(grace);
    if (withdrew) {
        tell_user("withdrew " + submission->describe());
    } else if (is_active || is_due) {
        tell_user("jobs that are still queued for it stay so; those of its submission leave as soon as they start");
    } else {
        throw std::runtime_error(fmt::format("no group {} is queued, gathers or runs", in_quotes(group)));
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
