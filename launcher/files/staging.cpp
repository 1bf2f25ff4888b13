#include "launcher/files/staging.h"

#include <algorithm>

#include <fmt/core.h>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

constexpr std::chrono::seconds progress_interval{2};

/// The server sends each chunk once for each receiver, so larger groups get smaller ones.
std::size_t chunk_bytes(std::uint32_t receivers) {
    return std::clamp(32 * limits::mebibyte / receivers, limits::mebibyte / 16, 4 * limits::mebibyte);
}

std::string readable_size(std::uint64_t bytes) {
    return bytes < 100'000 ? counted(bytes, "byte") : fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6);
}

} // namespace

void StagingProgress::add(const wire::StageChunk& chunk) {
    for (const auto& piece : chunk.pieces()) {
        bytes_ += piece.kind() == wire::StagePiece::FILE ? piece.data().size() : 0;
    }
    const auto now = std::chrono::steady_clock::now();
    if (chunk.last() || now - last_shown_ >= progress_interval) {
        last_shown_ = now;
        tell_user(fmt::format("staged {} of {}", readable_size(bytes_), readable_size(chunk.total_bytes())));
    }
}

StageSender::StageSender(Lease& lease, std::uint64_t step_id, std::uint32_t receivers,
                         std::vector<std::filesystem::path> roots, StagingHandlers handlers)
    : reader_(std::move(roots)), chunk_bytes_(chunk_bytes(receivers)), handlers_(std::move(handlers)),
      stream_(
          lease, {step_id, "stage"}, 0, {receivers}, [this] { send_more(); },
          [this](const v1::Error& error) {
              if (!std::exchange(over_, true)) {
                  handlers_.failed(error.message());
              }
          }) {
    send_more();
}

void StageSender::send_more() {
    try {
        while (!over_ && stream_.has_room()) {
            const auto chunk = reader_.next(chunk_bytes_);
            stream_.write(chunk.SerializeAsString());
            progress_.add(chunk);
            if (chunk.last()) {
                over_ = true;
                handlers_.done();
            }
        }
    } catch (const std::exception& error) {
        over_ = true;
        handlers_.failed(error.what());
    }
}

StageReceiver::StageReceiver(Lease& lease, std::uint64_t step_id, StageWriter writer, StagingHandlers handlers)
    : writer_(std::move(writer)), handlers_(std::move(handlers)),
      stream_(
          lease, {step_id, "stage"}, [this](const v1::Chunk& chunk) { receive(chunk.data()); },
          [this](const v1::Error& error) {
              if (!std::exchange(over_, true)) {
                  handlers_.failed(error.message());
              }
          }) {}

void StageReceiver::receive(const std::string& bytes) {
    wire::StageChunk chunk;
    try {
        if (!chunk.ParseFromString(bytes)) {
            throw std::runtime_error("a chunk was damaged on the way");
        }
        writer_.write(chunk);
    } catch (const std::exception& error) {
        over_ = true;
        handlers_.failed(error.what());
        return;
    }
    stream_.take();
    progress_.add(chunk);
    if (chunk.last()) {
        over_ = true;
        handlers_.done();
    }
}

} // namespace rdv::launch
