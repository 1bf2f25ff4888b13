// `rdv doctor --jobs`: holds a few jobs, and runs each check on their hosts as a step.
#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "cli/submit/ending.h"
#include "host/installation.h"
#include "launcher/process/program.h"
#include "status/submission.h"
#include "support/text.h"

namespace rdv::doctor {
namespace {

using namespace std::chrono_literals;

constexpr auto between_questions_to_the_scheduler = 5s;
constexpr std::size_t most_job_output = 65536;

/// The tab-separated fields of the lines that begin with `kind` and have `count` more.
std::vector<Words> records_in(const std::string& output, std::string_view kind, std::size_t count) {
    std::vector<Words> records;
    for (const auto line : split(output, '\n')) {
        if (const auto fields = split(line, '\t'); fields.size() == count + 1 && fields[0] == kind) {
            records.emplace_back(fields.begin() + 1, fields.end());
        }
    }
    return records;
}

class NodeCheck {
public:
    NodeCheck(Report& report, TrialRunner& runner, const JobChoice& choice, const cli::ServerOptions& server)
        : report_(report), runner_(runner), choice_(choice), server_(server) {
        if (const auto uri = server.named_uri(); !uri.empty()) {
            variables_["RDV_URI"] = launch::portable_uri(uri);
        }
        // RDV_TIMEOUT would limit the jobs' wait in the queue, which may take any time.
        variables_.erase("RDV_TIMEOUT");
    }
    NodeCheck(const NodeCheck&) = delete;
    NodeCheck& operator=(const NodeCheck&) = delete;

    ~NodeCheck() {
        try {
            if (submission_) {
                static_cast<void>(rdv({is_complete_ ? "release" : "cancel", group_}));
                // Wait for the jobs to end, since they write into the folder that is about to be removed.
                BlockingClient client(server_.uri(), static_cast<std::uint64_t>(runner_.timeout().count()));
                submit::await_jobs(client, group_, submission_->id(), 1min);
            }
        } catch (const std::exception& error) {
            tell_user(fmt::format("{}; end the jobs with `rdv cancel {}`", error.what(), group_));
        }
    }

    void run(const std::optional<Probes>& probes) {
        if (!submit() || !await_jobs()) {
            return;
        }
        check_peers();
        if (!probes) {
            return;
        }
        const bool run_works = judge("rdv run", "`rdv run`", step({probes->plain, "speed"}, probes->needed));
        const bool library_works = probes->linked && judge("library", "rdv_comm_join", try_library(*probes));
        if (run_works || library_works) {
            report_.ok("way in", run_works && library_works ? "both work between the jobs' hosts"
                                 : run_works                ? "between the jobs' hosts, only `rdv run` works"
                                                            : "between the jobs' hosts, only the library works");
        } else {
            report_.fail("way in", "neither works between the jobs' hosts; see rdv's docs/reference/fabrics.md");
        }
    }

private:
    Outcome rdv(Words words, Variables settings = {}) {
        words.insert(words.begin(), own_program());
        settings.insert(variables_.begin(), variables_.end());
        return runner_.run({{words, settings}});
    }

    Outcome step(Words words, const Variables& settings = {}) {
        words.insert(words.begin(), {"mpiexec", "--group", group_});
        return rdv(words, settings);
    }

    bool submit() {
        Words words{"submit", "--hold", "--group", group_, "--jobs", std::to_string(choice_.jobs.value_or(0))};
        words.insert(words.end(), {"--max-replacements", "0", "--idle-exit", "5m", "--grace", "1"});
        if (choice_.scheduler) {
            words.push_back("--scheduler=" + *choice_.scheduler);
        }
        if (choice_.exclusive) {
            words.emplace_back("--exclusive");
        }
        for (const auto& option : choice_.scheduler_options) {
            words.insert(words.end(), {"-o", option});
        }
        if (const auto outcome = rdv(words); !outcome.succeeded) {
            report_.fail("jobs", "they cannot be submitted");
            report_.quote(outcome.output);
            return false;
        }
        BlockingClient client(server_.uri(), static_cast<std::uint64_t>(runner_.timeout().count()));
        const auto status = client.status(group_).status();
        submission_ = status.submissions().empty() ? v1::Submission{} : *status.submissions().rbegin();
        tell_user(fmt::format("waiting for {}; Ctrl-C withdraws it", title_of(*submission_)));
        return true;
    }

    /// A job may stay in the queue for any time. Once it runs, it must reach the server within the usual timeout.
    bool await_jobs() {
        using Clock = std::chrono::steady_clock;
        const auto wanted = static_cast<std::size_t>(choice_.jobs.value_or(0));
        BlockingClient client(server_.uri(), static_cast<std::uint64_t>(runner_.timeout().count()));
        auto all_accounted_for = Clock::now();
        for (auto next_question = Clock::now();; runner_.pause(250ms)) {
            const auto status = client.status(group_).status();
            std::multiset<std::string> hosts;
            for (const auto& group : status.groups()) {
                for (const auto& member : group.members()) {
                    hosts.insert(member.client().host());
                }
            }
            if (hosts.size() >= wanted) {
                return report_hosts(hosts);
            }
            if (Clock::now() < next_question) {
                continue;
            }
            next_question = Clock::now() + between_questions_to_the_scheduler;
            const auto queue = submit::SchedulerCommands(client).count(*submission_, status.now_ms());
            if (queue && queue->listed() + queue->unconfirmed < wanted) {
                return give_up("jobs", "one has ended before all had come to the server");
            }
            if (!queue || queue->running.size() <= hosts.size()) {
                all_accounted_for = Clock::now();
            } else if (Clock::now() - all_accounted_for >= runner_.timeout()) {
                return give_up("server", fmt::format("a job has run for {} without reaching it; a firewall may be in "
                                                     "the way, or the URI's file may not be shared",
                                                     format_duration(runner_.timeout())));
            }
        }
    }

    bool give_up(const std::string& topic, const std::string& why) {
        report_.fail(topic, why);
        for (const auto& entry : std::filesystem::directory_iterator(runner_.folder())) {
            if (entry.path().filename().string().find(group_) != std::string::npos) {
                report_.quote(read_file(entry.path(), most_job_output).value_or(""));
            }
        }
        return false;
    }

    bool report_hosts(const std::multiset<std::string>& hosts) {
        std::string names;
        for (const auto& host : hosts) {
            names += (names.empty() ? "" : ", ") + host;
        }
        report_.ok("jobs", fmt::format("{} reach the server, from {}", counted(hosts.size(), "job"), names));
        if (const auto twice = std::ranges::adjacent_find(hosts); twice != hosts.end()) {
            report_.warn("jobs", fmt::format("two are on {}, so what follows may say nothing about the network; ask "
                                             "for whole hosts with --exclusive",
                                             *twice));
        }
        return is_complete_ = true;
    }

    void check_peers() {
        const auto outcome = step({own_program(), "doctor-peers"});
        std::map<std::string, std::vector<Words>> attempts;
        for (auto& record : records_in(outcome.output, "peer", 4)) {
            attempts[fmt::format("{} to {}", record[0], record[1])].push_back(std::move(record));
        }
        if (!outcome.succeeded || attempts.empty()) {
            report_.fail("TCP", "the jobs could not try each other's addresses");
            report_.quote(outcome.output);
        }
        for (const auto& [way, records] : attempts) {
            const bool one_works = std::ranges::any_of(records, [](const Words& record) { return record[3] == "ok"; });
            for (const auto& record : records) {
                const auto text = fmt::format("from {} at {}", way, record[2]);
                if (record[3] == "ok") {
                    report_.ok("TCP", text);
                } else if (one_works) {
                    report_.warn("TCP", fmt::format("{}: {}; MPI may hang if it tries that address", text, record[3]));
                } else {
                    report_.fail("TCP", fmt::format("{}: {}; a firewall may be in the way", text, record[3]));
                }
            }
        }
    }

    /// Each job starts the MPI's own launcher, with none of the variables that a rank of rdv has.
    Outcome try_library(const Probes& probes) {
        auto words = launch::assignments(probes.launcher_variables);
        words.insert(words.end(), {probes.launcher, "-n", "1", *probes.linked, "speed", group_ + "-library",
                                   std::to_string(choice_.jobs.value_or(0))});
        const auto script = runner_.folder() / "library.sh";
        replace_file(script, fmt::format("exec env -i RDV_URI=\"$RDV_URI\" {}\n", shell_words(words)));
        return step({"sh", script});
    }

    bool judge(const std::string& topic, const std::string& means, const Outcome& outcome) {
        const auto records = records_in(outcome.output, "speed", 5);
        if (!outcome.succeeded || records.empty()) {
            report_.warn(topic, "the jobs did not merge through " + means);
            report_.quote(outcome.output);
            return false;
        }
        const auto& figures = records.front();
        const auto& transport = figures[2];
        const auto& unused_fabric = figures[3];
        const auto text =
            fmt::format("through {}, {}: latency {} µs, bandwidth {} MB/s", means, transport, figures[0], figures[1]);
        if (unused_fabric.empty()) {
            report_.ok(topic, text + ", " + figures[4]);
        } else {
            report_.warn(topic, fmt::format("{}, {}; MPI passed over {}", text, figures[4], unused_fabric));
        }
        return true;
    }

    Report& report_;
    TrialRunner& runner_;
    const JobChoice& choice_;
    const cli::ServerOptions& server_;
    const std::string group_ = "doctor-" + to_hex(random_bytes(3));
    Variables variables_ = parse_variables(environ);
    std::optional<v1::Submission> submission_;
    bool is_complete_ = false;
};

} // namespace

void check_nodes(Report& report, TrialRunner& runner, const JobChoice& choice, const cli::ServerOptions& server,
                 const std::optional<Probes>& probes) {
    NodeCheck(report, runner, choice, server).run(probes);
}

} // namespace rdv::doctor
