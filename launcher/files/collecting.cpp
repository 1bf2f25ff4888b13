#include "launcher/files/collecting.h"

#include <fmt/core.h>

#include "proto/steps.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

constexpr auto collecting_name = "collect";
constexpr auto from_collector = "from-hub";
/// After a failure, the senders that are ready wait this long for the others.
constexpr std::chrono::seconds last_call{10};

std::string from_sender(std::uint32_t part) {
    return fmt::format("to-hub/{}", part);
}

} // namespace

CollectSender::CollectSender(Transfer transfer, std::uint32_t part, std::uint32_t senders, std::uint64_t collector,
                             Collection collection)
    : TransferEnd(std::move(transfer), collecting_name), collection_(std::move(collection)), senders_(senders),
      reader_(keep<FileReader>()), out_(
                                       this->transfer().lease, stream(from_sender(part)), part, {.lease = collector},
                                       [this] { advance(); }, [](const v1::Error& /*error*/) {}),
      in_(
          this->transfer().lease, stream(from_collector, collector),
          [this](const v1::Chunk& chunk) {
              in_.take();
              advance([&] { receive(chunk.data()); });
          },
          [this](const v1::Error& error) {
              fail(fmt::format("the results on {} stay there: {}", host_name(), error.message()));
          }) {
    out_.write({});
}

/// A chunk that is not empty says what has gone wrong. Otherwise the first is the word, and the second the verdict.
void CollectSender::receive(const std::string& bytes) {
    if (!bytes.empty()) {
        fail(bytes);
    } else if (!std::exchange(has_the_word_, true)) {
        on_files([&reader = reader_, &marks = marks(),
                  patterns = collection_.patterns] { reader.emplace(Selection::of_patterns(patterns), marks); },
                 [] {});
    } else {
        succeed();
    }
}

void CollectSender::send_more() {
    if (!has_the_word_ || all_sent_ || !out_.has_room()) {
        return;
    }
    const auto next_chunk = [&reader = reader_, &marks = marks(), listed = listed_, bytes = chunk_bytes(senders_)] {
        auto chunk = listed ? reader->next_files(bytes) : reader->next_folders();
        if (chunk.listed()) {
            reader->want_own();
        } else if (chunk.last()) {
            // A host that shares these folders, and whose ranks end only now, has to send them again.
            marks.remove_all();
        }
        return chunk;
    };
    on_files(next_chunk, [this](wire::FileChunk chunk) {
        listed_ = listed_ || chunk.listed();
        all_sent_ = chunk.last();
        chunk.set_host(host_name());
        chunk.set_step_started_ns(collection_.started.step_ns);
        chunk.set_first_started_ns(collection_.started.first_ns);
        chunk.set_is_partial(collection_.is_partial);
        out_.write(chunk.SerializeAsString());
    });
}

Collector::Collector(Transfer transfer, std::uint32_t first_part, std::uint32_t parts, const Collection& collection)
    : TransferEnd(std::move(transfer), collecting_name), selections_(Selection::of_patterns(collection.patterns)),
      writer_(keep<CollectWriter>()), last_call_(this->transfer().loop),
      out_(
          this->transfer().lease, stream(from_collector), 0, {.readers = parts - first_part}, [] {},
          [](const v1::Error& /*error*/) {}) {
    writer_.emplace(selections_, marks(), collection.started, /*has_run_ranks=*/first_part > 0);
    for (auto part = first_part; part < parts; ++part) {
        auto& sender = senders_.emplace_back();
        sender.is_needed = !collection.lost_parts.contains(part);
        sender.in.emplace(
            this->transfer().lease, stream(from_sender(part), lease_of_part(this->transfer().step_id, part)),
            [this, number = part - first_part](const v1::Chunk& chunk) {
                advance([&] { receive(number, chunk.data()); });
            },
            [this, &sender](const v1::Error& /*error*/) { note_gone(sender); });
    }
}

void Collector::hurry() {
    if (waits_for_all_ && !last_call_.pending()) {
        last_call_.start(last_call, [this] { advance([this] { waits_for_all_ = false; }); });
    }
}

void Collector::when_senders_have_gone(Action action) {
    on_all_gone_ = std::move(action);
    if (gone_ == senders_.size()) {
        std::exchange(on_all_gone_, {})();
    }
}

void Collector::receive(std::uint32_t number, const std::string& bytes) {
    auto& sender = senders_.at(number);
    if (sender.stage == Stage::running) {
        reach(sender, Stage::ready);
        sender.in->take();
        return;
    }
    const auto write = [&writer = writer_, number, bytes] {
        const auto chunk = parse<wire::FileChunk>(bytes);
        writer->write(number, chunk);
        return chunk.last();
    };
    on_files(write, [this, &sender](bool was_last) {
        reach(sender, was_last ? Stage::complete : Stage::ready);
        sender.in->take();
    });
}

void Collector::note_gone(Sender& sender) {
    ++gone_;
    lost_ += sender.stage == Stage::complete || !sender.is_needed ? 0 : 1;
    advance([&] { reach(sender, Stage::complete); });
    if (gone_ == senders_.size() && on_all_gone_) {
        std::exchange(on_all_gone_, {})();
    }
}

void Collector::reach(Sender& sender, Stage stage) {
    ready_ += sender.stage == Stage::running ? 1 : 0;
    complete_ += sender.stage != Stage::complete && stage == Stage::complete ? 1 : 0;
    sender.stage = std::max(sender.stage, stage);
}

void Collector::send_more() {
    if (!has_given_the_word_ && (ready_ == senders_.size() || !waits_for_all_)) {
        has_given_the_word_ = true;
        on_files([selections = selections_, &marks = marks()] { return FileReader(selections, marks).mark_all(); },
                 [this](std::uint64_t matches) {
                     own_matches_ = matches;
                     out_.write({});
                 });
    } else if (complete_ == senders_.size()) {
        on_files([&writer = writer_] { return writer->finish(); },
                 [this](const CollectWriter::Summary& summary) { conclude(summary); });
    }
}

void Collector::conclude(const CollectWriter::Summary& summary) {
    if (summary.files != 0) {
        tell_user(fmt::format("collected {}, {}", counted(summary.files, "file"), readable_size(summary.bytes)));
    } else if (own_matches_ == 0 && lost_ == 0 && summary.problem.empty()) {
        tell_user("no file on any host matches --collect");
    }
    for (const auto& note : summary.notes) {
        tell_user(note);
    }
    if (!summary.problem.empty()) {
        fail(summary.problem);
    } else if (lost_ != 0) {
        fail(fmt::format("{} went away without sending all results", counted(lost_, "job")));
    } else {
        out_.write({});
        succeed();
    }
}

} // namespace rdv::launch
