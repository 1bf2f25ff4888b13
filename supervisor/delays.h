// Every time limit and pause with which rdv treats a scheduler.
#pragma once

#include <array>
#include <chrono>

namespace rdv::submit::delay {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

/// A command that lists or cancels is killed after this long.
inline constexpr milliseconds command_limit = 1min;
/// So is one that submits. sbatch itself keeps trying a busy controller for two minutes.
inline constexpr milliseconds submit_limit = 3min;
/// A batch is given up if storing it has taken longer than this. Others can then tell when its jobs must have come.
inline constexpr milliseconds store_limit = 30s;
/// How long after its command has given up a busy scheduler may still take a request.
inline constexpr milliseconds late_acceptance = 2min;

/// The pause between listings grows from the first of these to the second while nothing happens.
inline constexpr milliseconds shortest_listing_pause = 1s;
inline constexpr milliseconds longest_listing_pause = 1min;
/// It grows only to this while the scheduler does not answer, so that its return is soon noticed.
inline constexpr milliseconds longest_outage_pause = 20s;
/// Once a group has ended somebody is waiting for its jobs to go, so the pause starts from this.
inline constexpr milliseconds shortest_ending_pause = 250ms;
/// However much happens, a supervisor gains one listing in this time, and can save up so many.
inline constexpr milliseconds time_per_listing = 4s;
inline constexpr int most_saved_listings = 15;
/// The group is looked at at least this often, since time limits draw near without an event.
inline constexpr milliseconds longest_sleep = 5s;
/// After a change it is not looked at again for this long for each of its members.
inline constexpr milliseconds pause_per_member = 4ms;

/// The pause before more jobs are submitted, by the number of setbacks in a row. The last holds from there on.
inline constexpr std::array<milliseconds, 9> after_setbacks{0s, 0s, 5s, 15s, 1min, 5min, 15min, 30min, 1h};
/// It is no longer than this while other jobs hold their hosts and wait for the missing ones.
inline constexpr milliseconds longest_pause_in_need = 1min;
/// The setbacks are forgotten when no job has been missing for this long since the last try.
inline constexpr milliseconds recovery = 2min;
/// A program that has run for this long has earned the allowance of replacements back.
inline constexpr milliseconds renewal = 10min;
/// How long a scheduler may take to write a job's end into its accounts.
inline constexpr milliseconds accounts = 20s;
/// A host is given another chance this long after its last loss.
inline constexpr milliseconds avoidance = 24h;

/// How long a job that runs for the scheduler may stay away from the server before it is replaced.
inline constexpr milliseconds absence = 2min;
/// The same while a restart waits for it.
inline constexpr milliseconds absence_at_restart = 20s;
/// How long jobs wait for one that the user has put on hold, before it is replaced.
inline constexpr milliseconds hold = 10min;
/// Waiting jobs are released when the scheduler has said for this long that the others cannot start beside them.
inline constexpr milliseconds obstacle = 1min;
/// The same where other people's jobs may be the cause, or where the group has run before.
inline constexpr milliseconds doubtful_obstacle = 30min;
/// A group that lacks jobs is given up when the scheduler has refused them for this long.
inline constexpr milliseconds refusals = 15min;
/// The same while it holds no host.
inline constexpr milliseconds refusals_without_hosts = 24h;
/// The least time by which a successor is submitted ahead of need.
inline constexpr milliseconds usual_job_start = 2min;
/// What is added to the limit of jobs that must wait for each other, as far as the site allows.
inline constexpr milliseconds gathering = 24h;
/// The same where nothing is reserved, so that a longer limit does not delay a job.
inline constexpr milliseconds gathering_without_reservations = 72h;
/// Less than this is not worth adding.
inline constexpr milliseconds least_gathering = 15min;
/// Where no hosts are reserved, a large job is split when it has been queued for this long.
inline constexpr milliseconds starvation = 1h;
/// The same for a run of many stretches, whose separate jobs would wait for each other again and again.
inline constexpr milliseconds starvation_of_long_runs = 48h;
/// What a job needs to end, beyond its ranks' grace.
inline constexpr milliseconds job_exit = 10s;

/// A submitted job that runs no ranks leaves when it has found no server for this long.
inline constexpr milliseconds server_search = 2min;
/// The same once it has been at the server, whose owner may be restarting it.
inline constexpr milliseconds server_outage = 10min;
/// Running jobs get this long to start a server on their own hosts, before the submit host brings its own back.
inline constexpr milliseconds jobs_start_server = 30s;
/// The supervisor on the submit host exits when there has been no server for the first of these times, or no sign of
/// any job for the second.
inline constexpr milliseconds stay_without_server = 1h;
inline constexpr milliseconds stay_without_jobs = std::chrono::days(14);

/// After this many listings in a row without an answer a supervisor lets another try, since many sites allow only
/// some hosts to talk to the scheduler.
inline constexpr int unanswered_listings_in_a_turn = 5;

} // namespace rdv::submit::delay
