// How to ask Slurm about jobs, and how to read its answers. Runs nothing.
#pragma once

#include <string_view>

#include "status/cause.h"
#include "status/outlook.h"

namespace rdv::slurm {

/// Commands for /bin/sh, in which {ids} stands for the jobs' or arrays' numbers. The controller forgets a job some
/// minutes after its end, and not every site has the accounts.
inline constexpr std::string_view list_jobs =
    "unset $(env | grep -o '^SQUEUE_[A-Z_]*'); SLURM_TIME_FORMAT=%s timeout 10 squeue --noheader --all --array "
    "--states=all --Format='JobID:|,JobArrayID:|,State:|,RestartCnt:|,StartTime:|,EndTime:|,NumNodes:|,Reason:' "
    "--jobs=$(echo {ids} | tr ' ' ,)";
inline constexpr std::string_view list_accounts =
    "SLURM_TIME_FORMAT=%s timeout 10 sacct --noheader --parsable2 --allocations --duplicates "
    "--format=JobIDRaw,JobID,State,End --jobs=$(echo {ids} | tr ' ' ,)";

[[nodiscard]] std::vector<ListedJob> read_jobs(std::string_view listing);
/// One for each run that has ended.
[[nodiscard]] std::vector<ListedJob> read_accounts(std::string_view listing);

/// What the listing says about this run of the job. No text if it is not in there.
[[nodiscard]] SchedulerWord word_on(const v1::Job& job, const std::vector<ListedJob>& listing);

} // namespace rdv::slurm
