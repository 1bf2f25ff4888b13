#include "launcher/files/staging.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::launch {
namespace {

constexpr auto staging_name = "stage";
constexpr std::chrono::seconds progress_interval{2};

} // namespace

void StagingProgress::add(const wire::FileChunk& chunk) {
    for (const auto& piece : chunk.pieces()) {
        bytes_ += piece.kind() == wire::FilePiece::FILE ? piece.data().size() : 0;
    }
    const auto now = std::chrono::steady_clock::now();
    if (chunk.total_bytes() != 0 && (chunk.last() || now - last_shown_ >= progress_interval)) {
        last_shown_ = now;
        tell_user(fmt::format("staged {} of {}", readable_size(bytes_),
                              readable_size(chunk.last() ? bytes_ : chunk.total_bytes())));
    }
}

StageSender::StageSender(Transfer transfer, std::uint32_t receivers, const std::vector<std::filesystem::path>& roots)
    : TransferEnd(std::move(transfer), staging_name, Hub{receivers}), reader_(Selection::of_paths(roots), marks()),
      receivers_(receivers) {
    advance();
}

void StageSender::receive(std::uint32_t /*source*/, const std::string& bytes) {
    reader_.want(parse<wire::Wanted>(bytes));
    ++answers_;
}

void StageSender::send_more() {
    while (out().has_room() && !all_sent_ && (!listed_ || answers_ == receivers_)) {
        const auto chunk = listed_ ? reader_.next_files(chunk_bytes(receivers_)) : reader_.next_folders();
        listed_ = listed_ || chunk.listed();
        all_sent_ = chunk.last();
        out().write(chunk.SerializeAsString());
        progress_.add(chunk);
    }
    if (all_sent_ && out().all_taken()) {
        marks().remove_all();
        out().write({});
        succeed();
    }
}

StageReceiver::StageReceiver(Transfer transfer, std::uint32_t part, std::vector<std::filesystem::path> roots)
    : TransferEnd(std::move(transfer), staging_name, Part{part}), writer_(std::move(roots), marks()) {}

void StageReceiver::receive(std::uint32_t /*source*/, const std::string& bytes) {
    if (all_written_) {
        writer_.finish();
        finished_ = true;
        return;
    }
    const auto chunk = parse<wire::FileChunk>(bytes);
    writer_.write(chunk);
    progress_.add(chunk);
    if (chunk.listed()) {
        out().write(writer_.wanted().SerializeAsString());
    }
    all_written_ = chunk.last();
}

void StageReceiver::send_more() {
    if (!finished_) {
        return;
    }
    if (const auto& files = writer_.files_in_use(); !files.empty()) {
        tell_user(fmt::format("did not stage {}{} to {}, where it is being written", in_quotes(files.front().string()),
                              files.size() == 1 ? "" : " (and " + counted(files.size() - 1, "other file") + ")",
                              host_name()));
    }
    succeed();
}

StageGuard::StageGuard(std::uint64_t step_id, const std::vector<std::filesystem::path>& roots, Marks::OnMade on_mark)
    : marks_(transfer_id(step_id, staging_name), std::move(on_mark)) {
    auto selections = Selection::of_paths(roots);
    for (auto& selection : selections) {
        // With a pattern, a root may be missing: the program may have removed it.
        if (!facts_of(selection.root, Links::follow)) {
            selection.patterns = {"*"};
        }
    }
    FileReader(std::move(selections), marks_).mark_all();
}

} // namespace rdv::launch
