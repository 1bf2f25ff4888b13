// Copies the first job's staged paths to all other jobs, one chunk per round of a group fence.
// The slowest receiver so sets the pace, and the server never holds more than a chunk or two.
#pragma once

#include <chrono>
#include <optional>

#include "launcher/files/stage_reader.h"
#include "launcher/files/stage_writer.h"
#include "launcher/group.h"

namespace rdv::launch {

class Staging {
public:
    /// Trouble fails the group.
    Staging(Group& group, const std::vector<std::filesystem::path>& roots, StageWriter& writer);

    /// Every job has all files.
    [[nodiscard]] bool done() const { return done_; }

private:
    void enter_round();
    void receive(const std::string& bytes);
    void guard(const std::function<void()>& step);
    void show_progress(const wire::StageChunk& chunk);

    Group& group_;
    StageWriter& writer_;
    std::optional<StageReader> reader_;
    std::uint64_t bytes_ = 0;
    std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
    bool done_ = false;
};

} // namespace rdv::launch
