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

/// An end with one stream to the other side, and one from it.
class StagingEnd : public TransferEnd {
protected:
    /// `receivers` is 0 for a receiver.
    StagingEnd(Transfer transfer, std::uint32_t part, std::uint32_t receivers);

    /// Call `in().take()` for the next.
    virtual void receive(const std::string& bytes) = 0;
    [[nodiscard]] ChunkWriter& out() { return out_; }
    [[nodiscard]] ChunkReader& in() { return in_; }

private:
    ChunkWriter out_;
    ChunkReader in_;
};

class StageSender : public StagingEnd {
public:
    StageSender(Transfer transfer, std::uint32_t receivers, const std::vector<std::filesystem::path>& roots);

private:
    void receive(const std::string& bytes) override;
    void send_more() override;

    std::optional<FileReader>& reader_;
    std::uint32_t receivers_;
    std::uint32_t answers_ = 0;
    bool listed_ = false;
    bool all_sent_ = false;
    StagingProgress progress_;
};

class StageReceiver : public StagingEnd {
public:
    /// It also makes `folders`.
    StageReceiver(Transfer transfer, std::uint32_t part, const std::vector<std::filesystem::path>& roots,
                  const std::vector<std::filesystem::path>& folders);

private:
    void receive(const std::string& bytes) override;
    void send_more() override {}
    void finish(const std::vector<std::filesystem::path>& outputs);

    std::optional<StageWriter>& writer_;
    bool all_written_ = false;
    StagingProgress progress_;
};

/// For a part that has its files from an earlier step, and may have added results to them since. From the transfer's
/// `done` on, and while this lives, no receiver writes to a folder that it shares with this host.
class StageGuard : public TransferEnd {
public:
    StageGuard(Transfer transfer, const std::vector<std::filesystem::path>& roots);

private:
    void send_more() override {}
};

} // namespace rdv::launch
