// The files that a job's output goes to, and what its scheduler writes into them when it ends the job.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rdv {

struct OutputFile {
    std::string path;
    /// What comes before this is from an earlier run of the job.
    std::uint64_t start = 0;
};

/// Those of this process's stdout and stderr that are files, as they are now. If neither is, as under srun, the one
/// that RDV_OUTPUT_FILE names.
[[nodiscard]] std::vector<OutputFile> own_output_files();

/// The last that Slurm has written about the end of `job` in `text`, such as "JOB 17 ON node2 CANCELLED AT
/// 2031-03-04T14:03:22 DUE TO TIME LIMIT". Empty if there is none.
[[nodiscard]] std::string notice_in(std::string_view text, const std::string& job);

/// The same for the ends of those of the files that can be read.
[[nodiscard]] std::string notice_in_files(const std::vector<OutputFile>& files, const std::string& job);

} // namespace rdv
