#include "launcher/files/staging.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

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

StagingEnd::StagingEnd(Transfer transfer, std::uint32_t part, std::uint32_t receivers)
    : TransferEnd(std::move(transfer), staging_name),
      out_(
          this->transfer().lease, stream(receivers != 0 ? "from-hub" : "to-hub"), part, {std::max(receivers, 1U)},
          [this] { advance(); }, [this](const v1::Error& error) { handle(error); }),
      in_(
          this->transfer().lease, stream(receivers != 0 ? "to-hub" : "from-hub"),
          [this](const v1::Chunk& chunk) { advance([&] { receive(chunk.data()); }); },
          [this](const v1::Error& error) { handle(error); }) {}

StageSender::StageSender(Transfer transfer, std::uint32_t receivers, const std::vector<fs::path>& roots)
    : StagingEnd(std::move(transfer), 0, receivers), reader_(keep<FileReader>()), receivers_(receivers) {
    on_files([&reader = reader_, &marks = marks(), roots] { reader.emplace(Selection::of_paths(roots), marks); },
             [] {});
}

void StageSender::receive(const std::string& bytes) {
    on_files([&reader = reader_, bytes] { reader->want(parse<wire::Wanted>(bytes)); }, [this] { ++answers_; });
    in().take();
}

void StageSender::send_more() {
    if (out().has_room() && !all_sent_ && (!listed_ || answers_ == receivers_)) {
        on_files(
            [&reader = reader_, listed = listed_, bytes = chunk_bytes(receivers_)] {
                return listed ? reader->next_files(bytes) : reader->next_folders();
            },
            [this](const wire::FileChunk& chunk) {
                listed_ = listed_ || chunk.listed();
                all_sent_ = chunk.last();
                out().write(chunk.SerializeAsString());
                progress_.add(chunk);
            });
    } else if (all_sent_ && out().all_taken()) {
        on_files([&marks = marks()] { marks.remove_all(); },
                 [this] {
                     out().write({});
                     succeed();
                 });
    }
}

StageReceiver::StageReceiver(Transfer transfer, std::uint32_t part, const std::vector<fs::path>& roots,
                             const std::vector<fs::path>& folders)
    : StagingEnd(std::move(transfer), part, 0), writer_(keep<StageWriter>()) {
    const auto prepare = [&writer = writer_, &marks = marks(), roots, folders] {
        for (const auto& folder : folders) {
            fs::create_directories(folder);
        }
        writer.emplace(roots, marks);
    };
    on_files(prepare, [] {});
}

void StageReceiver::receive(const std::string& bytes) {
    if (all_written_) {
        in().take();
        on_files([&writer = writer_] { return writer->finish(); }, [this](const auto& outputs) { finish(outputs); });
        return;
    }
    const auto write = [&writer = writer_, bytes] {
        auto chunk = parse<wire::FileChunk>(bytes);
        writer.value().write(chunk);
        auto wanted = chunk.listed() ? writer->wanted() : wire::Wanted{};
        return std::pair(std::move(chunk), std::move(wanted));
    };
    on_files(write, [this](const auto& result) {
        const auto& [chunk, wanted] = result;
        progress_.add(chunk);
        if (chunk.listed()) {
            out().write(wanted.SerializeAsString());
        }
        all_written_ = chunk.last();
        in().take();
    });
}

void StageReceiver::finish(const std::vector<fs::path>& outputs) {
    if (!outputs.empty()) {
        tell_user(fmt::format(
            "did not stage {}{} to {}, where it is a program's output", in_quotes(outputs.front().string()),
            outputs.size() == 1 ? "" : " (and " + counted(outputs.size() - 1, "other file") + ")", host_name()));
    }
    succeed();
}

StageGuard::StageGuard(Transfer transfer, const std::vector<fs::path>& roots)
    : TransferEnd(std::move(transfer), staging_name) {
    const auto mark_all = [&marks = marks(), roots] {
        auto selections = Selection::of_paths(roots);
        for (auto& selection : selections) {
            // With a pattern, a root may be missing: the program may have removed it.
            if (!facts_of(selection.root, Links::follow)) {
                selection.patterns = {"*"};
            }
        }
        FileReader(std::move(selections), marks).mark_all();
    };
    on_files(mark_all, this->transfer().done);
}

} // namespace rdv::launch
