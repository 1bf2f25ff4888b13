// What each scheduler's commands print, in the forms in which the real ones do, and what rdv reads from it.
#include <catch2/catch.hpp>
#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "batch/scheduler.h"

namespace rdv::batch {
namespace {

/// Answers each command with the text whose key is part of it.
RunCommand printing(std::vector<std::pair<std::string, std::string>> texts) {
    return [texts = std::move(texts)](const Command& command) {
        const auto found =
            std::ranges::find_if(texts, [&](const auto& one) { return contains(text_of(command), one.first); });
        return found == texts.end() ? SubprocessResult{1, "", "cannot reach the controller\n"}
                                    : SubprocessResult{0, found->second};
    };
}

/// "ID STATE", with any obstacle, host and cause.
std::string in_words(const std::optional<Listing>& jobs) {
    constexpr std::array states{"queued", "blocked", "running", "ending", "failed", "ended"};
    constexpr std::array obstacles{"",      " user cap", " shared cap",   " other cap",
                                   " hold", " closed",   " failed start", " request"};
    constexpr std::array causes{"", " limit", " preempted", " requeued", " cancelled", " node", " memory", " failure"};
    Words all;
    for (const auto& job : jobs.value_or(Listing{})) {
        all.push_back(fmt::format("{} {}{}{}{}", job.id, states.at(static_cast<std::size_t>(job.state)),
                                  obstacles.at(static_cast<std::size_t>(job.obstacle)),
                                  causes.at(static_cast<std::size_t>(job.end.cause)),
                                  job.host.empty() ? "" : " on " + job.host));
    }
    return jobs ? fmt::format("{}", fmt::join(all, ", ")) : "no answer";
}

std::string listed(std::string_view name, const std::string& text, const std::string& id = "12") {
    const auto jobs = scheduler_named(name).list({id}, printing({{"", text}}));
    for (const auto& job : jobs.value_or(Listing{})) {
        CHECK(job.submitted_as == id);
    }
    return in_words(jobs);
}

std::string caps_of(std::string_view name, const std::string& options, const RunCommand& run) {
    const auto caps = scheduler_named(name).caps(
        {.options = split_words(options)}, [](auto) { return std::nullopt; }, run);
    Words all;
    for (const auto& cap : caps.value_or(std::vector<Cap>{})) {
        all.push_back(fmt::format("{} {}", cap.most, cap.source));
    }
    return caps ? fmt::format("{}", fmt::join(all, "; ")) : "not known";
}

TEST_CASE("no scheduler takes silence for an empty queue, or for a site without caps") {
    for (const auto* each : submit_schedulers()) {
        CHECK(in_words(each->list({"12"}, printing({}))) == "no answer");
        CHECK(caps_of(each->name(), "", printing({})) == "not known");
        CHECK_FALSE(each->count_running_jobs(printing({})));
    }
}

TEST_CASE("Slurm's listing") {
    CHECK(listed("slurm", "13|12_1|RUNNING|9|0|1|1|None|n1\n14|12_2|COMPLETING|9|0|1|2|None|n[1-2]\n"
                          "15|12_3|TIMEOUT|9|0|1|1|TimeLimit|n1\n16|12_4|NEW_STATE|9|0|1|1|None|\n"
                          "17|12_5|FAILED|9|0|1|1|NonZeroExitCode|n3\n") ==
          "12_1 running on n1, 12_2 ending, 12_3 ended limit on n1, 12_4 ending, 12_5 ended failure on n3");
    const auto pending = [](const std::string& reason) {
        return listed("slurm", "12|12|PENDING|N/A|0|N/A|1|" + reason + "|");
    };
    CHECK(pending("Priority") == "12 queued");
    CHECK(pending("JobHeldUser") == "12 blocked hold");
    CHECK(pending("JobHeldAdmin") == "12 blocked closed");
    CHECK(pending("launch failed requeued held") == "12 blocked failed start");
    CHECK(pending("QOSMaxCpuPerUserLimit") == "12 queued user cap");
    CHECK(pending("AssocGrpNodeLimit") == "12 queued shared cap");
    CHECK(pending("AssocGrpGRES") == "12 queued other cap");
    CHECK(pending("AssocGrpCPUMinutesLimit") == "12 queued other cap");
    CHECK(pending("QOSMaxCpuPerJobLimit") == "12 blocked request");
    CHECK(listed("slurm", "CLUSTER: far\n12|12|RUNNING|9|0|1|1|None|\n", "12;far") == "12;far running");

    const auto& slurm = scheduler_named("slurm");
    CHECK(in_words(slurm.list({"12", "13"}, printing({{"--user=", ""}}))).empty());
    CHECK(in_words(slurm.list({"12"}, [](const auto&) {
              return SubprocessResult{1, "", "slurm_load_jobs error: Invalid job id specified\n"};
          })).empty());
}

TEST_CASE("Grid Engine's listing and accounts") {
    const auto run = printing(
        {{"-g d", "job-ID prior\n-----\n"
                  "  12 0.5 a u r   12/25/2026 19:15:57 all.q@node1  1 1\n"
                  "  12 0.5 a u dr  12/25/2026 19:15:57 all.q@node2  1 2\n"
                  "  12 0.0 a u Rq  12/25/2026 19:15:57              1 3\n"
                  "  12 0.0 a u Eqw 12/25/2026 19:15:57              1 4\n"
                  "  13 0.0 a u hqw 12/25/2026 19:15:57              1\n"
                  "  14 0.5 a u r   12/25/2026 19:15:57 all.q@node1  4\n"
                  " 120 0.5 b u r   12/25/2026 19:15:57 all.q@node3  1\n"},
         {"qstat -j",
          "===\njob_number: 12\nerror reason    4:  12/25/2026 19:15:57 [0:65]: error: can't chdir\n"
          "scheduling info:  queue instance dropped\n     job dropped because of user limitations\n"
          "===\njob_number: 13\nscheduling info:  (Collecting of scheduler job information is turned off)\n"},
         {"qacct", "===\nqname a\nhostname  node1\ntaskid  1\nfailed  37  : qmaster enforced h_rt\nexit_status  137\n"
                   "===\nqname a\nhostname  node3\ntaskid  2\nfailed  0\nexit_status  127\n"}});
    const auto& sge = scheduler_named("sge");
    const auto jobs = sge.list({"12", "13", "14"}, run).value();
    CHECK(in_words(jobs) ==
          "12.1 running, 12.2 ending, 12.3 queued user cap, 12.4 blocked failed start, 13 queued, 14 running");
    CHECK(jobs[3].reason == "error: can't chdir");
    CHECK(jobs[4].reason.empty());
    CHECK(in_words(sge.history({"12"}, run)) == "12.1 ended limit on node1, 12.2 ended failure on node3");
}

TEST_CASE("the listing of LSF and its descendants") {
    const auto job = [](const std::string& state, const std::string& rest) {
        return listed("lsf", "-----\nJob <12[3]>, Job Name <a[3]>, User <u>, Status <" + state +
                                 ">, Queue <q>, Command <#!/bin/sh;echo Exited TERM_OWNER, Status <DONE>\n" + rest);
    };
    const std::string start = "Mon Jan  5 08:14:08: [3] started 4 Task(s) on Host(s) <4*node1>, Allocated 4 Slot(s);\n";
    CHECK(job("RUN", start) == "12[3] running on node1");
    CHECK(job("SSUSP", start) == "12[3] running on node1");
    CHECK(job("DONE", start) == "12[3] ended on node1");
    CHECK(job("PEND", " PENDING REASONS:\n Job slot limit reached: 4 hosts;\n") == "12[3] queued");
    CHECK(job("PEND", " PENDING REASONS:\n Closed;\n The user has reached his/her job slot limit;\n") ==
          "12[3] queued user cap");
    CHECK(job("PSUSP", "") == "12[3] blocked hold");
    // A job that has only just failed may yet be requeued. Its time names no year, and LSF's clock may be ahead.
    const auto failed = [&](std::chrono::hours ago) {
        const auto time = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now() - ago);
        return job("EXIT",
                   fmt::format("{}{:%a %b %e %T}: Exited with exit code 127. The\n", start, fmt::localtime(time)));
    };
    CHECK(failed(std::chrono::hours(-2)) == "12[3] ending failure on node1");
    for (int days = 0; days < 360; ++days) {
        CHECK(failed(std::chrono::hours(2 + 24 * days)) == "12[3] ended failure on node1");
    }
    CHECK(job("EXIT", start + "Mon Jan  5 08:15:22: Exited with exit code 140. The\n") == "12[3] ended limit on node1");
    CHECK(job("EXIT", "Mon Jan  5 08:15:22: Exited by signal 2. The\n") == "12[3] ended");
    CHECK(job("EXIT", "Mon Jan  5 08:15:22: Completed <exit>; TERM_PREEMPT: job killed\n") == "12[3] ended preempted");
}

TEST_CASE("the listing of PBS") {
    const auto element = [](const std::string& of_array, const std::string& own) {
        return listed("pbs", "Job Id: 12[].h\n" + of_array + "\nJob Id: 12[1].h\n" + own, "12[].h");
    };
    const std::string begun = "    job_state = B\n    Exit_status = 1\n";
    const std::string ended = "    job_state = X\n    exec_host = node2/1\n";
    CHECK(element(begun, "    job_state = Q\n    Exit_status = 1\n") == "12[1].h queued");
    CHECK(element("    job_state = H\n    Hold_Types = u\n", "    job_state = Q\n") == "12[1].h blocked hold");
    CHECK(element("    job_state = H\n    comment = Job Array Held, too many fai\n\tled attempts to run subjob\n",
                  "    job_state = Q\n") == "12[1].h blocked failed start");
    CHECK(element(begun, "    job_state = R\n    comment = Job run and terminated by u\n") ==
          "12[1].h ending cancelled");
    CHECK(element(begun, ended + "    Exit_status = -29\n") == "12[1].h ended limit on node2");
    CHECK(element(begun, ended + "    Exit_status = 127\n") == "12[1].h ended failure on node2");
    CHECK(element(begun, ended + "    Exit_status = 271\n") == "12[1].h ended on node2");
    CHECK(listed(
              "pbs",
              "Job Id: 0.h\n    job_state = Q\n    comment = Not Running: User has reached server running job limit.\n",
              "0.h") == "0.h queued user cap");
}

TEST_CASE("the listings of Flux and HTCondor") {
    CHECK(listed("flux", "ƒ1|SCHED||||held||\n", "f1") == "f1 blocked hold");
    CHECK(listed("flux", "ƒ1|INACTIVE|FAILED|127|node3|node3||\n", "f1") == "f1 ended failure on node3");
    CHECK(listed("flux", "f1|INACTIVE|TIMEOUT|142|n[1-2]|n[1-2]|timeout|expired\n", "f1") == "f1 ended limit");
    CHECK(listed("htcondor", "12 0 2 undefined undefined undefined undefined\n"
                             "12 1 3 undefined undefined undefined undefined\n"
                             "12 2 4 undefined 127 slot1@a undefined\n"
                             "12 3 1 undefined undefined undefined undefined\n"
                             "12 4 5 1 undefined undefined via condor_hold\n"
                             "12 5 5 34 undefined undefined memory usage\n") ==
          "12.0 running, 12.1 ending cancelled, 12.2 ended failure on a, 12.3 queued, 12.4 blocked hold, "
          "12.5 failed memory");
}

TEST_CASE("of Slurm's caps the partition's QOS goes before the job's, and that before the association") {
    const auto site = [](const std::string& settings) {
        return printing({{"show config", "AccountingStorageHost = h\nClusterName = c\n" + settings},
                         {"partition", "PartitionName=a Default=YES QoS=N/A\nPartitionName=b Default=NO QoS=part\n"},
                         {"show user", "lab\n"},
                         {"account=lab",
                          "lab|||root|normal||||22|||node=5|\nlab|" + user_name() + "|||normal,wide||1||||cpu=14||\n"},
                         {"show qos", "wide||3|||||||node=35|||\n"
                                      "part||41||||||||||\nnormal||||||||||||\nshort|||||||||||node=6|02:00:00\n"}});
    };
    const std::string enforced = "AccountingStorageEnforce = associations,limits\n";
    const std::string shared = "14 GrpTRES of your share of the account lab; 22 GrpJobs of the account lab";
    CHECK(caps_of("slurm", "", site(enforced)) == "1 MaxJobs of your share of the account lab; " + shared);
    CHECK(caps_of("slurm", "-q wide", site(enforced)) ==
          "3 MaxJobsPU of the QOS wide; 35 MaxTRESPA of the QOS wide; " + shared);
    CHECK_THAT(caps_of("slurm", "-q wide -p b", site(enforced)),
               Catch::StartsWith("41 MaxJobsPU of the QOS part; 35 "));
    CHECK_THAT(caps_of("slurm", "-q short", site(enforced)),
               Catch::StartsWith("6 MaxTRES of the QOS short; 7200 MaxWall of the QOS short; "));
    CHECK(caps_of("slurm", "", site("AccountingStorageEnforce = none\n")).empty());
    CHECK(caps_of("slurm", "", site(enforced + "JobSubmitPlugins = lua\n")) == "not known");
}

TEST_CASE("the caps of LSF and PBS") {
    CHECK(caps_of("lsf", "",
                  printing({{"bparams", "Default Queues:  normal\n"},
                            {"busers", "USER/GROUP JL/P MAX NJOBS\nu - 3 5\n"},
                            {"bqueues -w normal", "QUEUE_NAME PRIO STATUS MAX JL/U\nnormal 30 Open:Active - 2\n"}})) ==
          "3 your MAX in `busers`; 2 JL/U of the queue normal");
    CHECK(caps_of("pbs", "",
                  printing({{"-Bf", "Server: h\n    max_queued = [u:PBS_GENERIC=9]\n    default_queue = w\n"},
                            {"-Qf w", "Queue: w\n    queue_type = Execution\n    max_run = [u:PBS_GENERIC=2]\n"
                                      "    max_run = [u:" +
                                          user_name() + "=3]\n"}})) ==
          "9 max_queued of the server; 3 max_run of the queue w");
}

TEST_CASE("excluding hosts keeps the user's own choice of hosts") {
    const auto command = [](std::string_view name, const std::string& options, const Words& hosts = {"a", "b"}) {
        return fmt::format(
            "{}", fmt::join(scheduler_named(name)
                                .submit_commands({.ranks = 4, .options = split_words(options), .excluded_hosts = hosts})
                                .at(0)
                                .words,
                            " "));
    };
    CHECK_THAT(command("slurm", "-x c"), Catch::Contains("-x c --exclude=c,a,b"));
    CHECK_THAT(command("sge", "-l h=n*"), Catch::EndsWith("-l h=(n*)&!a&!b"));
    CHECK_THAT(command("flux", "'--requires=x or y'"), Catch::Contains("--requires=(x or y) --requires=not host:a,b"));
    CHECK(command("lsf", "") == "bsub -R select[hname!=a && hname!=b] span[ptile=4]");
    CHECK(command("lsf", "-R 'rusage[mem=4] select[x||y]'") ==
          "bsub -R rusage[mem=4] select[(x||y) && hname!=a && hname!=b] span[ptile=4]");
    CHECK(command("lsf", "-R 'x span[hosts=1]'", {"a"}) == "bsub -R select[(x) && hname!=a] span[hosts=1]");
    CHECK(command("lsf", "-Rrusage[mem=4] -q long", {}) == "bsub -R rusage[mem=4] span[ptile=4] -q long");
}

TEST_CASE("PBS gets a host's resources inside the select") {
    const JobRequest request{.options = split_words(GENERATE("-l mem=4gb,walltime=60", "-lmem=4gb -lwalltime=60"))};
    CHECK(scheduler_named("pbs").submit_commands(request).at(0).words == Words{"qsub", "-l", "walltime=60"});
    CHECK_THAT(scheduler_named("pbs").directives(request),
               Catch::VectorContains<std::string>("#PBS -l select=1:ncpus=1:ompthreads=1:mem=4gb"));
}

} // namespace
} // namespace rdv::batch
