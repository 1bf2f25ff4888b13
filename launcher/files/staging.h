// Copies staged paths from one sender to the parts of a step that need them. The slowest receiver sets the pace.
//
// The sender lists its folders; each receiver answers with those that it does not share with the sender or with
// another receiver; the sender sends the files of those; and once all are written, an empty chunk has everybody
// remove their marks. No rank may start before all ends are done.
#pragma once

#include <chrono>

#include "launcher/files/file_reader.h"
#include "launcher/files/stage_writer.h"
#include "launcher/files/transfer.h"

namespace rdv::launch {

/// Tells the user now and then how far the copy has come.
class StagingProgress {
public:
    void add(const wire::FileChunk& chunk);

private:
    std::uint64_t bytes_ = 0;
    std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
};

class StageSender : public TransferEnd {
public:
    /// Throws std::runtime_error if a root cannot be read.
    StageSender(Transfer transfer, std::uint32_t receivers, const std::vector<std::filesystem::path>& roots);

private:
    void receive(std::uint32_t source, const std::string& bytes) override;
    void send_more() override;

    FileReader reader_;
    std::uint32_t receivers_;
    std::uint32_t answers_ = 0;
    bool listed_ = false;
    bool all_sent_ = false;
    StagingProgress progress_;
};

class StageReceiver : public TransferEnd {
public:
    StageReceiver(Transfer transfer, std::uint32_t part, std::vector<std::filesystem::path> roots);

private:
    void receive(std::uint32_t source, const std::string& bytes) override;
    void send_more() override;

    StageWriter writer_;
    bool all_written_ = false;
    bool finished_ = false;
    StagingProgress progress_;
};

/// For a part that has its files from an earlier step, and may have added results to them since. While this lives,
/// no receiver writes to a folder that it shares with this host.
class StageGuard {
public:
    StageGuard(std::uint64_t step_id, const std::vector<std::filesystem::path>& roots, Marks::OnMade on_mark);

private:
    Marks marks_;
};

} // namespace rdv::launch
