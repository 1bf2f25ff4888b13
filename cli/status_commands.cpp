// rdv status, ps, timing and events.
#include <algorithm>

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent/session.h"
#include "cli/command.h"
#include "cli/views/terminal.h"
#include "cli/views/views.h"
#include "proto/status_json.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

using namespace std::chrono_literals;

/// Ages, entries into fences and a member's reports change without an event.
constexpr std::uint64_t refresh_ms = 2000;
/// Keeps a storm of arrivals from costing the server a snapshot for each.
constexpr auto between_frames = 200ms;
constexpr std::uint64_t oldest_kept = UINT64_MAX;

struct Options {
    ServerOptions server;
    std::optional<std::string> subject;
    bool json = false;
    bool all = false;
    bool watch = false;
    bool no_follow = false;
    std::optional<std::int64_t> after;

    [[nodiscard]] std::string name() const { return subject ? checked_name(*subject, "the name") : ""; }
};

v1::Request status_request(const std::string& group) {
    v1::Request request;
    request.mutable_get_status()->set_group(group);
    return request;
}

/// A client that follows the server for a long time, through restarts, until it is stopped.
class Follower {
public:
    explicit Follower(const ServerOptions& server)
        : session_(loop_, server.uri()), timeout_ms_(server.timeout_ms(patience_for_queries)),
          later_timeout_ms_(server.timeout_ms()) {}

    /// Nothing if the server has been stopped.
    std::optional<v1::Status> status(const std::string& group) {
        auto reply = call(status_request(group), std::exchange(timeout_ms_, later_timeout_ms_));
        return has_stopped(reply) ? std::nullopt : std::optional(expect_success(std::move(reply)).status());
    }

    v1::Reply changes_after(std::uint64_t revision, std::optional<std::uint64_t> timeout_ms = {}) {
        v1::Request request;
        request.mutable_watch()->set_after_revision(revision);
        return call(std::move(request), timeout_ms.value_or(later_timeout_ms_));
    }

    void pause(std::chrono::milliseconds time) {
        Timer timer(loop_);
        bool is_over = false;
        timer.start(time, [&] { is_over = true; });
        loop_.run_until([&] { return is_over; });
    }

    /// Tells the user if so.
    static bool has_stopped(const v1::Reply& reply) {
        if (reply.error().code() == v1::Error::STOPPED) {
            tell_user(reply.error().message());
        }
        return reply.error().code() == v1::Error::STOPPED;
    }

    int finish(int status) {
        session_.close();
        return status;
    }

private:
    v1::Reply call(v1::Request request, std::uint64_t timeout_ms) {
        request.set_timeout_ms(timeout_ms);
        return session_.call_and_wait(std::move(request));
    }

    EventLoop loop_;
    Session session_;
    std::uint64_t timeout_ms_;
    std::uint64_t later_timeout_ms_;
};

v1::Status fetch_status(const Options& options) {
    auto status = call_server(options.server, status_request(options.name()), patience_for_queries).status();
    if (options.subject && status.groups().empty()) {
        throw std::runtime_error(fmt::format("the server knows no group {}; `rdv status` lists those that it does",
                                             in_quotes(*options.subject)));
    }
    return status;
}

std::string render(const v1::Status& status, const Options& options) {
    if (options.json) {
        return status_json(status);
    }
    if (options.subject && status.groups().empty()) {
        return fmt::format("Group {}: no job has come yet\n", printable(*options.subject));
    }
    return views::status_text(status, {.all = options.all || options.subject, .progress_bars = options.watch});
}

/// Repaints a terminal. Anything else gets a frame only when it has news.
void show_frame(v1::Status status, const Options& options, std::optional<std::string>& last_shown) {
    const auto text = render(status, options);
    winsize size{};
    if (!options.json && environment("TERM") != "dumb" && ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) {
        print(views::repaint(text, size.ws_row == 0 ? 24 : size.ws_row));
        return;
    }
    status.set_now_ms(0);
    status.clear_revision();
    status.clear_leases();
    status.clear_waiting_calls();
    status.clear_held_bytes();
    if (auto news = status.SerializeAsString(); news != last_shown) {
        print(last_shown && !options.json ? "\n" + text : text);
        last_shown = std::move(news);
    }
}

int watch_status(const Options& options) {
    const auto group = options.name();
    Follower follower(options.server);
    std::optional<std::string> last_shown;
    while (const auto status = follower.status(group)) {
        show_frame(*status, options, last_shown);
        if (options.subject && !status->groups().empty() && status->groups(0).ended_ms() != 0) {
            return follower.finish(status->groups(0).state() == v1::GroupStatus::FAILED ? 1 : 0);
        }
        if (Follower::has_stopped(follower.changes_after(status->revision(), refresh_ms))) {
            break;
        }
        follower.pause(between_frames);
    }
    return follower.finish(options.subject ? 1 : 0);
}

int show_status(const Options& options) {
    if (options.watch) {
        return watch_status(options);
    }
    print(render(fetch_status(options), options));
    return 0;
}

int show_processes(const Options& options) {
    const auto status = fetch_status(options);
    print(options.json ? processes_json(status.groups(0)) : views::processes_text(status.groups(0)));
    return 0;
}

int show_timing(const Options& options) {
    const auto status = fetch_status(options);
    const auto& group = status.groups(0);
    print(options.json ? timing_json(group, status.now_ms()) : views::timing_text(group, status.now_ms()));
    return 0;
}

void print_events(const v1::Events& events, const Options& options) {
    std::string text;
    for (const auto& event : events.events()) {
        if (!options.subject || event.subject() == *options.subject) {
            text += options.json ? event_json(event) : views::event_text(event);
        }
    }
    print(text);
}

void report_gap(std::uint64_t after, const Options& options) {
    const auto text = fmt::format("history has been dropped: some changes after revision {} are lost, because the "
                                  "server has restarted or many have come since; going on with the oldest it has",
                                  after);
    tell_user(text);
    if (options.json) {
        print(gap_json(text));
    }
}

int follow_events(const Options& options) {
    // Any one group will do to learn the revision, and spares the server a full snapshot.
    const auto group = options.subject ? options.name() : "rdv/";
    Follower follower(options.server);
    auto after = static_cast<std::uint64_t>(options.after.value_or(0));
    auto status = follower.status(group);
    bool is_caught_up = status && after == status->revision();
    while (status && !(options.no_follow && is_caught_up)) {
        auto reply = follower.changes_after(after);
        if (reply.error().code() == v1::Error::HISTORY_DROPPED) {
            report_gap(after, options);
            if (status = follower.status(group); !status) {
                break;
            }
            after = status->revision();
            reply = follower.changes_after(oldest_kept);
        }
        if (Follower::has_stopped(reply)) {
            break;
        }
        const auto events = expect_success(std::move(reply)).events();
        print_events(events, options);
        after = events.events().empty() ? after : events.events().rbegin()->revision();
        is_caught_up = after >= status->revision();
    }
    return follower.finish(0);
}

CommandLine& add_view(CommandLine& rdv, const std::string& name, const std::string& summary,
                      const std::shared_ptr<Options>& options, int (*show)(const Options&)) {
    auto& command = rdv.subcommand(name, summary);
    command.flag("--json", options->json, "Print JSON");
    options->server.add_to(command);
    command.action([options, show] { return show(*options); });
    return command;
}

} // namespace

void add_status_commands(CommandLine& rdv) {
    const auto options = std::make_shared<Options>();
    auto& status = add_view(rdv, "status", "Show the groups, names and open fences", options, show_status);
    status.option("GROUP", "", options->subject, "Show only this group, with all its jobs");
    status.flag("-w,--watch", options->watch, "Keep the view up to date; with GROUP, until that has ended");
    status.flag("-a,--all", options->all, "Show every job, and rdv's own names and fences");
    status.examples({"rdv status", "rdv status --watch ocean", "rdv status --json | jq '.groups[].missing'"});

    const auto add_group_view = [&](const std::string& name, const std::string& summary, auto show) {
        const auto own = std::make_shared<Options>();
        auto& command = add_view(rdv, name, summary, own, show);
        command.option("GROUP", "", own->subject.emplace(), "The group", CommandLine::Need::required);
        command.examples({fmt::format("rdv {} ocean", name)});
    };
    add_group_view("ps", "List a group's ranks with their hosts and process ids", show_processes);
    add_group_view("timing", "Show how long a group's phases took, and the slowest host of each", show_timing);

    auto& events = add_view(rdv, "events", "Print the changes so far, then follow them", options, follow_events);
    events.option("NAME", "", options->subject, "Print only those of this group, name or fence");
    events.number("--after", "REVISION", options->after, 0, INT64_MAX, "Begin after this revision");
    events.flag("--no-follow", options->no_follow, "Return after the changes so far");
    events.examples({"rdv events", "rdv events ocean --no-follow --json"});
}

} // namespace rdv::cli
