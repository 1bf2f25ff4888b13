#include "launcher/files/staging.h"

#include <algorithm>

#include <fmt/core.h>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

constexpr std::chrono::seconds progress_interval{2};

/// Each chunk waits in the server once per receiver, so larger groups get smaller ones.
std::size_t chunk_bytes(std::uint32_t jobs) {
    return std::clamp(32 * limits::mebibyte / jobs, limits::mebibyte / 16, 4 * limits::mebibyte);
}

std::string readable_size(std::uint64_t bytes) {
    return bytes < 100'000 ? counted(bytes, "byte") : fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6);
}

} // namespace

Staging::Staging(Group& group, const std::vector<std::filesystem::path>& roots, StageWriter& writer)
    : group_(group), writer_(writer) {
    guard([&] {
        if (group_.job() == 0) {
            reader_.emplace(roots);
        }
        enter_round();
    });
}

void Staging::enter_round() {
    auto chunk = reader_ ? reader_->next(chunk_bytes(group_.layout().jobs())).SerializeAsString() : std::string();
    group_.gather("stage", std::move(chunk),
                  [this](const Group::Entries& entries) { guard([&] { receive(entries.at(0)); }); });
}

void Staging::receive(const std::string& bytes) {
    wire::StageChunk chunk;
    if (!chunk.ParseFromString(bytes)) {
        throw std::runtime_error("a chunk was damaged on the way");
    }
    if (!reader_) {
        writer_.write(chunk);
    }
    show_progress(chunk);
    if (chunk.last()) {
        group_.gather("stage", {}, [this](const Group::Entries& /*entries*/) { done_ = true; });
    } else {
        enter_round();
    }
}

void Staging::guard(const std::function<void()>& step) {
    try {
        if (!group_.failure()) {
            step();
        }
    } catch (const std::exception& error) {
        const auto* hint = group_.job() == 0 ? ", the group's first job (RDV_INDEX sets the order)" : "";
        group_.fail(fmt::format("staging failed on {}{}: {}", host_name(), hint, error.what()));
    }
}

void Staging::show_progress(const wire::StageChunk& chunk) {
    for (const auto& piece : chunk.pieces()) {
        bytes_ += piece.kind() == wire::StagePiece::FILE ? piece.data().size() : 0;
    }
    const auto now = std::chrono::steady_clock::now();
    if (chunk.last() || now - last_shown_ >= progress_interval) {
        last_shown_ = now;
        tell_user(fmt::format("staged {} of {}", readable_size(bytes_), readable_size(chunk.total_bytes())));
    }
}

} // namespace rdv::launch
