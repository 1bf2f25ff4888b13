// The newest output of groups that run with --capture. Only in memory, and bounded.
#pragma once

#include "server/core/groups/admissions.h"

namespace rdv::core {

class CapturedOutput {
public:
    static constexpr std::size_t bytes_per_group = 8 * limits::mebibyte;
    static constexpr std::size_t bytes_in_all = 64 * limits::mebibyte;

    CapturedOutput(Calls& calls, Groups& groups, const Admissions& admissions)
        : calls_(calls), groups_(groups), admissions_(admissions) {}

    void append(const v1::Request& request);
    void read(const v1::Request& request);
    void wake_readers(const std::string& name);
    void forget(std::uint64_t group_id);

private:
    struct Log {
        /// Each line with its number. Lines that a sender dropped leave a gap.
        std::deque<std::pair<std::uint64_t, v1::OutputLine>> lines;
        std::uint64_t next = 0;
        std::size_t bytes = 0;
        std::uint64_t last_append = 0;
    };

    [[nodiscard]] v1::Output collect(const std::string& name, std::uint64_t from) const;
    void drop_oldest_line(Log& log);
    void answer(CallId call, v1::Output output);

    Calls& calls_;
    Groups& groups_;
    const Admissions& admissions_;
    std::map<std::uint64_t, Log> logs_;
    std::size_t bytes_ = 0;
    std::uint64_t appends_ = 0;
    /// For a group's name and a call, where the call reads from.
    std::map<std::pair<std::string, CallId>, std::uint64_t> readers_;
};

} // namespace rdv::core
