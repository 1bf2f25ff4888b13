// rdv status, timing and events.
#include <algorithm>

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/views/terminal.h"
#include "cli/views/views.h"
#include "status/status_json.h"
#include "status/submission.h"
#include "support/text.h"
#include "transport/blocking_client.h"

namespace rdv::cli {
namespace {

/// A watch also refreshes at this interval, because ages, entries into fences and members' reports change without an
/// event.
constexpr std::uint64_t refresh_ms = 2000;
constexpr std::uint64_t oldest_kept = UINT64_MAX;

struct ViewOptions {
    ServerOptions server;
    std::optional<std::string> subject;
    bool json = false;
    bool all = false;
    bool watch = false;
    bool no_follow = false;
    std::optional<std::int64_t> after;

    [[nodiscard]] std::string name() const { return subject ? checked_name(*subject, "the name") : ""; }
};

/// Waits only briefly for the server at first.
BlockingClient connect_to(const ServerOptions& server) {
    const auto timeout_ms = server.timeout_ms(query_timeout);
    return {server.uri(), timeout_ms};
}

/// True if the reply says that the server has been stopped, in which case it also tells the user.
bool has_stopped(const v1::Reply& reply) {
    if (reply.error().code() == v1::Error::STOPPED) {
        tell_user(reply.error().message());
    }
    return reply.error().code() == v1::Error::STOPPED;
}

/// Fetches the status for a command that follows the server, and lifts the short default timeout so that later calls
/// outlast a restart. Returns nothing if the server has been stopped.
std::optional<v1::Status> follow_status(BlockingClient& client, const std::string& group, const ServerOptions& server) {
    auto reply = client.status(group);
    client.set_timeout(server.timeout_ms());
    return has_stopped(reply) ? std::nullopt : std::optional(expect_success(std::move(reply)).status());
}

bool is_queued(const v1::Status& status, const ViewOptions& options) {
    return options.subject && queued_submission(status, *options.subject) != nullptr;
}

/// While a submission is queued, hides the earlier group of the same name, which the user would mistake for the new
/// one.
v1::Status without_earlier_group(v1::Status status, const ViewOptions& options) {
    if (is_queued(status, options)) {
        status.clear_groups();
    }
    return status;
}

v1::Status fetch_status(const ViewOptions& options) {
    const auto group = options.name();
    auto status = without_earlier_group(expect_success(connect_to(options.server).status(group)).status(), options);
    if (options.subject && status.groups().empty() && status.submissions().empty()) {
        throw std::runtime_error(
            fmt::format("the server knows no group {}; `rdv status` lists those that it does", in_quotes(group)));
    }
    return status;
}

/// Returns a status with exactly one group, or throws.
v1::Status fetch_group(const ViewOptions& options) {
    auto status = fetch_status(options);
    if (status.groups().empty()) {
        throw std::runtime_error(nobody_has_come(*status.submissions().rbegin()));
    }
    return status;
}

std::string render(const v1::Status& status, const ViewOptions& options) {
    if (options.json) {
        return status_json(status);
    }
    if (options.subject && status.groups().empty() && !is_queued(status, options)) {
        return fmt::format("Group {}: no job has come yet\n", printable(*options.subject));
    }
    return views::status_text(status, {.all = options.all || options.subject, .progress_bars = options.watch});
}

/// Repaints a terminal. A file or a pipe gets a new frame only when more than times and counters has changed.
void show_frame(const v1::Status& shown, const ViewOptions& options, std::optional<std::string>& last_shown) {
    const auto text = render(shown, options);
    winsize size{};
    if (!options.json && environment("TERM") != "dumb" && ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) {
        print(views::repaint(text, size.ws_row == 0 ? 24 : size.ws_row));
        return;
    }
    auto status = shown;
    status.set_now_ms(0);
    status.clear_started_ms();
    status.clear_revision();
    status.clear_leases();
    status.clear_waiting_calls();
    status.clear_held_bytes();
    for (auto& group : *status.mutable_groups()) {
        group.clear_waiting_host_ms();
        group.clear_running_host_ms();
    }
    if (auto news = status.SerializeAsString(); news != last_shown) {
        print(last_shown && !options.json ? "\n" + text : text);
        last_shown = std::move(news);
    }
}

int watch_status(const ViewOptions& options) {
    const auto group = options.name();
    auto client = connect_to(options.server);
    std::optional<std::string> last_shown;
    while (auto status = follow_status(client, group, options.server)) {
        const auto shown = without_earlier_group(std::move(*status), options);
        show_frame(shown, options, last_shown);
        const auto& groups = shown.groups();
        if (options.subject && !groups.empty() && has_ended(groups[0])) {
            return groups[0].state() == v1::GroupStatus::FAILED ? 1 : 0;
        }
        if (has_stopped(client.changes_after(shown.revision(), refresh_ms))) {
            break;
        }
        client.pause();
    }
    return options.subject ? 1 : 0;
}

int show_status(const ViewOptions& options) {
    if (options.watch) {
        return watch_status(options);
    }
    print(render(fetch_status(options), options));
    return 0;
}

int show_timing(const ViewOptions& options) {
    const auto status = fetch_group(options);
    const auto& group = status.groups(0);
    print(options.json ? timing_json(group, status.now_ms()) : views::timing_text(group, status.now_ms()));
    return 0;
}

void print_events(const v1::Events& events, const ViewOptions& options) {
    std::string text;
    for (const auto& event : events.events()) {
        if (!options.subject || event.subject() == *options.subject) {
            text += options.json ? event_json(event) : views::event_text(event);
        }
    }
    print(text);
}

void report_gap(std::uint64_t after, const ViewOptions& options) {
    const auto text = fmt::format("history has been dropped: some changes after revision {} are lost, because the "
                                  "server has restarted or many have come since; going on with the oldest it has",
                                  after);
    tell_user(text);
    if (options.json) {
        print(gap_json(text));
    }
}

int follow_events(const ViewOptions& options) {
    // Only the revision is needed. Asking for a single group, even one that cannot exist, spares the server a full
    // snapshot.
    const auto group = options.subject ? options.name() : "rdv/";
    auto client = connect_to(options.server);
    auto after = static_cast<std::uint64_t>(options.after.value_or(0));
    auto status = follow_status(client, group, options.server);
    bool is_caught_up = status && after == status->revision();
    while (status && !(options.no_follow && is_caught_up)) {
        auto reply = client.changes_after(after);
        if (reply.error().code() == v1::Error::HISTORY_DROPPED) {
            report_gap(after, options);
            if (status = follow_status(client, group, options.server); !status) {
                break;
            }
            after = status->revision();
            reply = client.changes_after(oldest_kept);
        }
        if (has_stopped(reply)) {
            break;
        }
        const auto events = expect_success(std::move(reply)).events();
        print_events(events, options);
        after = events.events().empty() ? after : events.events().rbegin()->revision();
        is_caught_up = after >= status->revision();
    }
    return 0;
}

CommandLine& add_view(CommandLine& rdv, const std::string& name, const std::string& summary,
                      const std::shared_ptr<ViewOptions>& options, int (*show)(const ViewOptions&)) {
    auto& command = rdv.subcommand(name, summary);
    command.flag("--json", options->json, "Print JSON");
    options->server.add_to(command);
    command.action([options, show] { return show(*options); });
    return command;
}

} // namespace

void add_status_commands(CommandLine& rdv) {
    const auto options = std::make_shared<ViewOptions>();
    auto& status = add_view(rdv, "status", "Show the groups, names and open fences", options, show_status);
    status.option("GROUP", "", options->subject, "Show only this group, with all its jobs");
    status.flag("-w,--watch", options->watch, "Keep the view up to date; with GROUP, until that has ended");
    status.flag("-a,--all", options->all, "Show every job, and rdv's own names and fences");
    status.examples({"rdv status", "rdv status --watch ocean", "rdv status --json | jq '.groups[].missing'"});

    const auto add_group_view = [&](const std::string& name, const std::string& summary, auto show) {
        const auto own = std::make_shared<ViewOptions>();
        auto& command = add_view(rdv, name, summary, own, show);
        command.option("GROUP", "", own->subject.emplace(), "The group", CommandLine::Need::required);
        command.examples({fmt::format("rdv {} ocean", name)});
    };
    add_group_view("timing", "Show how long a group's phases took, and the slowest host of each", show_timing);

    auto& events = add_view(rdv, "events", "Print the changes so far, then follow them", options, follow_events);
    events.option("NAME", "", options->subject, "Print only those of this group, name or fence");
    events.number("--after", "REVISION", options->after, 0, INT64_MAX, "Begin after this revision");
    events.flag("--no-follow", options->no_follow, "Return after the changes so far");
    events.examples({"rdv events", "rdv events ocean --no-follow --json"});
}

} // namespace rdv::cli
