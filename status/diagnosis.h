// All that `rdv why` has to say about a group in any state. Does no I/O: the caller asks the scheduler.
#pragma once

#include "status/cause.h"
#include "status/outlook.h"

namespace rdv {

struct SchedulerQueries {
    AskAboutJob about_job;
    /// The scheduler's list of the group's jobs; nothing if there is none to be had.
    std::function<std::optional<batch::Listing>()> listing;
};

struct FileToRead {
    std::string path;
    /// Whose output it has.
    std::string about;
};

/// Points into the status.
struct Diagnosis {
    std::string group;
    /// A group's state, "queued", or "abandoned" if all the jobs that gathered have given up.
    std::string state;
    /// As Cause::kind, or "cannot_be_scheduled", "waiting" or "gave_up". Empty if nothing is wrong.
    std::string kind;
    /// Printable. The first follows the group's name.
    std::vector<std::string> lines;
    std::string scheduler_says;
    /// Where the cause lies.
    const v1::Member* job = nullptr;
    /// The step whose evidence is shown. It may be one of the group's predecessor.
    const v1::StepStatus* step = nullptr;
    std::vector<FileToRead> files;
    Outlook outlook;
    std::uint64_t waiting_host_ms = 0;
    std::uint64_t running_host_ms = 0;
};

/// `status` is that of the one group, with its predecessor. Nothing if the server knows nothing of the name.
[[nodiscard]] std::optional<Diagnosis> diagnose(const std::string& name, const v1::Status& status,
                                                const SchedulerQueries& queries);
/// The same for one step of that group. Nothing if the server does not know the step.
[[nodiscard]] std::optional<Diagnosis> diagnose_step(const v1::Status& status, std::uint64_t number,
                                                     const SchedulerQueries& queries);

} // namespace rdv
