// Copies staged paths from one sender to the parts of a step that need them, as a stream of chunks.
// The slowest receiver sets the pace, and the server never holds more than a chunk or two.
#pragma once

#include <chrono>

#include "launcher/chunks.h"
#include "launcher/files/stage_reader.h"
#include "launcher/files/stage_writer.h"

namespace rdv::launch {

struct StagingHandlers {
    /// The last chunk has been sent, or written.
    Action done;
    /// Gets the cause. Nothing follows.
    std::function<void(const std::string&)> failed;
};

/// Tells the user now and then how far the copy has come.
class StagingProgress {
public:
    void add(const wire::StageChunk& chunk);

private:
    std::uint64_t bytes_ = 0;
    std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
};

/// It must live until the receivers are done.
class StageSender {
public:
    /// Throws std::runtime_error.
    StageSender(Lease& lease, std::uint64_t step_id, std::uint32_t receivers, std::vector<std::filesystem::path> roots,
                StagingHandlers handlers);

private:
    void send_more();

    StageReader reader_;
    std::size_t chunk_bytes_;
    StagingHandlers handlers_;
    StagingProgress progress_;
    bool over_ = false;
    ChunkWriter stream_;
};

/// It must live until the step ends.
class StageReceiver {
public:
    StageReceiver(Lease& lease, std::uint64_t step_id, StageWriter writer, StagingHandlers handlers);

private:
    void receive(const std::string& bytes);

    StageWriter writer_;
    StagingHandlers handlers_;
    StagingProgress progress_;
    bool over_ = false;
    ChunkReader stream_;
};

} // namespace rdv::launch
