// `rdv logs`.
#include <memory>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/command.h"
#include "launcher/output/lines.h"
#include "proto/limits.h"
#include "status/attendance.h"
#include "status/submission.h"
#include "status/summary.h"
#include "support/text.h"
#include "transport/blocking_client.h"

namespace rdv::cli {
namespace {

struct LogsArguments {
    ServerOptions server;
    std::string group;
    bool follow = false;
    std::optional<std::int64_t> rank;
};

/// Like printable, but tabs are part of ordinary output.
std::string printable_line(std::string_view text) {
    std::string line;
    for (const auto column : split(text, '\t')) {
        line += printable(column) + '\t';
    }
    return line.substr(0, line.size() - (line.empty() ? 0 : 1));
}

/// Makes a heading wherever the output passes from one step or attempt to the next.
class StepHeadings {
public:
    StepHeadings(BlockingClient& client, std::string group) : client_(client), group_(std::move(group)) {}

    /// What to say before a line of this step, if anything.
    std::optional<std::string> before(std::uint64_t step_id) {
        const auto previous = std::exchange(step_id_, step_id);
        if (step_id == previous) {
            return std::nullopt;
        }
        const auto status = expect_success(client_.status(group_)).status();
        for (const auto& group : status.groups()) {
            if (const auto step = std::ranges::find(group.steps(), step_id, &v1::StepStatus::id);
                step != group.steps().end()) {
                return has_many_steps(group) ? std::optional(title_of(group, *step)) : std::nullopt;
            }
        }
        return "an earlier step";
    }

private:
    BlockingClient& client_;
    std::string group_;
    std::uint64_t step_id_ = 0;
};

/// Returns whether there was anything to show.
bool show_output(const v1::Output& output, const std::optional<std::int64_t>& rank, StepHeadings& headings) {
    if (output.dropped() != 0) {
        tell_user(fmt::format("{} dropped here", counted(output.dropped(), "line")));
    }
    const bool to_terminal = ::isatty(STDOUT_FILENO) != 0;
    std::string text;
    for (const auto& line : output.lines()) {
        if (!rank || line.rank() == *rank) {
            if (const auto heading = headings.before(line.step_id())) {
                print(std::exchange(text, {}));
                tell_user("output of " + *heading);
            }
            text += (rank ? "" : launch::rank_label(line.rank())) +
                    (to_terminal ? printable_line(line.text()) : line.text()) + '\n';
        }
    }
    print(text);
    return !text.empty();
}

/// Waits until a job of a queued submission has come. Until then, the output under this name is an earlier group's.
void await_submitted_jobs(BlockingClient& client, const std::string& group, bool may_wait) {
    for (bool is_first = true;; is_first = false) {
        const auto status = expect_success(client.status(group)).status();
        const auto* queued = queued_submission(status, group);
        if (queued == nullptr) {
            return;
        }
        if (!may_wait) {
            throw std::runtime_error(nobody_has_come(*queued));
        }
        if (is_first) {
            tell_user(nobody_has_come(*queued));
        }
        if (auto reply = client.changes_after(status.revision()); reply.error().code() != v1::Error::HISTORY_DROPPED) {
            expect_success(std::move(reply));
        }
        client.pause();
    }
}

int show_logs(const LogsArguments& arguments) {
    v1::Request request;
    auto& read = *request.mutable_read_output();
    read.set_group(checked_name(arguments.group, "GROUP"));
    read.set_wait(arguments.follow);
    const auto timeout_ms = arguments.server.timeout_ms(arguments.follow ? std::chrono::seconds{} : query_timeout);
    BlockingClient client(arguments.server.uri(), timeout_ms);
    await_submitted_jobs(client, arguments.group, arguments.follow);
    StepHeadings headings(client, arguments.group);
    v1::Output output;
    bool has_shown = false;
    bool was_lost = false;
    do {
        read.set_from(output.next());
        output = expect_success(client.call(request)).output();
        if (output.lost_in_restart() && !std::exchange(was_lost, true)) {
            tell_user("the server has restarted, and has lost the output that it had captured before that; the jobs' "
                      "own output is complete");
        }
        has_shown |= show_output(output, arguments.rank, headings);
    } while (!output.ended() && (arguments.follow || !output.lines().empty()));
    if (!has_shown && !was_lost) {
        const bool others_have_some = output.next() != 0;
        tell_user(fmt::format("group {} has no captured output{}{}", in_quotes(arguments.group),
                              arguments.rank ? fmt::format(" from rank {}", *arguments.rank) : "",
                              others_have_some ? "" : "; `rdv run --capture` keeps it"));
    }
    return 0;
}

} // namespace

void add_logs_command(CommandLine& rdv) {
    auto& command = rdv.subcommand("logs", "Show the output of a group that runs with --capture");
    const auto arguments = std::make_shared<LogsArguments>();
    command.option("GROUP", "", arguments->group, "The group", CommandLine::Need::required);
    command.flag("-f,--follow", arguments->follow, "Go on until the group ends");
    command.number("--rank", "RANK", arguments->rank, 0, limits::group_ranks - 1, "Only this rank, without labels");
    arguments->server.add_to(command);
    command.examples({"rdv logs ocean --follow", "rdv logs ocean --rank 0"});
    command.action([arguments] { return show_logs(*arguments); });
}

} // namespace rdv::cli
