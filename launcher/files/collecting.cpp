#include "launcher/files/collecting.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::launch {
namespace {

constexpr auto collecting_name = "collect";

} // namespace

CollectSender::CollectSender(Transfer transfer, std::uint32_t part, std::uint32_t senders, Collection collection)
    : TransferEnd(std::move(transfer), collecting_name, Part{part}), collection_(std::move(collection)),
      senders_(senders) {
    out().write({});
}

void CollectSender::receive(std::uint32_t /*source*/, const std::string& /*bytes*/) {
    reader_.emplace(Selection::of_patterns(collection_.patterns), marks());
}

void CollectSender::send_more() {
    while (reader_ && out().has_room() && !all_sent_) {
        auto chunk = listed_ ? reader_->next_files(chunk_bytes(senders_)) : reader_->next_folders();
        if (chunk.listed()) {
            listed_ = true;
            reader_->want_own();
        }
        all_sent_ = chunk.last();
        chunk.set_host(host_name());
        chunk.set_started_ns(collection_.started_ns);
        out().write(chunk.SerializeAsString());
    }
    if (all_sent_ && out().all_taken()) {
        succeed();
    }
}

Collector::Collector(Transfer transfer, std::uint32_t senders, const Collection& collection)
    : TransferEnd(std::move(transfer), collecting_name, Hub{senders}),
      selections_(Selection::of_patterns(collection.patterns)), writer_(selections_, marks(), collection.started_ns),
      senders_(senders) {}

void Collector::receive(std::uint32_t source, const std::string& bytes) {
    if (ready_ == senders_) {
        const auto chunk = parse<wire::FileChunk>(bytes);
        writer_.write(source, chunk);
        complete_ += chunk.last() ? 1 : 0;
    } else if (++ready_ == senders_) {
        own_matches_ = FileReader(selections_, marks()).mark_all();
        out().write({});
    }
}

void Collector::send_more() {
    if (complete_ < senders_) {
        return;
    }
    writer_.finish();
    if (writer_.files() != 0) {
        tell_user(fmt::format("collected {}, {}", counted(writer_.files(), "file"), readable_size(writer_.bytes())));
    } else if (own_matches_ == 0) {
        tell_user("no file on any host matches --collect");
    }
    for (const auto& note : writer_.notes()) {
        tell_user(note);
    }
    if (const auto conflict = writer_.conflict()) {
        throw std::runtime_error(*conflict);
    }
    succeed();
}

} // namespace rdv::launch
