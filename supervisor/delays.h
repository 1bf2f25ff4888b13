// Every time limit and pause with which rdv treats a scheduler.
#pragma once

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
inline constexpr milliseconds shortest_ending_pause = 200ms;
/// The group is looked at at least this often, since time limits draw near without an event.
inline constexpr milliseconds longest_sleep = 5s;

/// How long a job that runs for the scheduler may stay away from the server before it is replaced.
inline constexpr milliseconds absence = 2min;
/// The same while a restart waits for it.
inline constexpr milliseconds absence_at_restart = 20s;
/// A group that lacks jobs is given up when the scheduler has refused them for this long.
inline constexpr milliseconds refusals = 1min;
/// The least time by which a successor is submitted ahead of need.
inline constexpr milliseconds usual_job_start = 2min;
/// What a job needs to end, beyond its ranks' grace.
inline constexpr milliseconds job_exit = 10s;

/// After this many listings in a row without an answer a supervisor lets another try, since many sites allow only
/// some hosts to talk to the scheduler.
inline constexpr int unanswered_listings_in_a_turn = 5;

} // namespace rdv::submit::delay
