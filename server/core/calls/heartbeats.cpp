#include "server/core/calls/heartbeats.h"

#include "records.pb.h"

namespace rdv::core {
namespace {

constexpr std::size_t streams_per_increment = 1000;
/// A client may get one increment before that is stored, so it must be well below a lease.
constexpr std::chrono::seconds increment{8};
constexpr auto record_key = "heartbeats";

} // namespace

void Heartbeats::restore(const store::Records& records) {
    stored::Record record;
    if (const auto found = records.find(record_key); found == records.end() || !record.ParseFromString(found->second)) {
        return;
    }
    const Duration extension(record.extension_ms());
    context_.longest_extension = extension;
    context_.returns_by += extension;
    add_holder(extension);
    last_run_is_over_ = context_.agenda.at(context_.returns_by, [this, extension] { remove_holder(extension); });
}

void Heartbeats::heard_from(StreamId stream) {
    auto& extension = extensions_[stream];
    const Duration due = increment * static_cast<int>(extensions_.size() / streams_per_increment);
    if (extension != due) {
        add_holder(due);
        remove_holder(std::exchange(extension, due));
        context_.effects.extensions.push_back({stream, due});
    }
}

void Heartbeats::forget(StreamId stream) {
    remove_holder(extensions_.extract(stream).mapped());
}

void Heartbeats::add_holder(Duration extension) {
    if (extension != Duration{}) {
        ++holders_[extension];
        note_longest();
    }
}

void Heartbeats::remove_holder(Duration extension) {
    if (extension != Duration{} && --holders_.at(extension) == 0) {
        holders_.erase(extension);
        note_longest();
    }
}

void Heartbeats::note_longest() {
    const auto longest = holders_.empty() ? Duration{} : holders_.rbegin()->first;
    if (std::exchange(context_.longest_extension, longest) == longest) {
        return;
    }
    stored::Record record;
    record.set_extension_ms(static_cast<std::uint32_t>(longest.count()));
    holders_.empty() ? context_.journal.erase(record_key) : context_.journal.put(record_key, record);
}

} // namespace rdv::core
