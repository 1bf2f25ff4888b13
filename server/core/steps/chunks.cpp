#include "server/core/steps/chunks.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::core {

void Chunks::write(const v1::Request& request) {
    const auto& write = request.write_chunk();
    const Key key{write.step_id(), write.stream()};
    const Label label{write.chunk().source(), write.chunk().number()};
    if (write.readers() == 0) {
        calls_.answer(id_of(request), success_body(), Delivery::Kind::immediate);
        return;
    }
    auto& stream = streams_[key];
    const auto arrival = ++arrivals_;
    if (!stream.arrivals.emplace(label, arrival).second) {
        throw Refusal(v1::Error::EXISTS, fmt::format("chunk {} of source {} is in stream {} already", label.second,
                                                     label.first, in_quotes(key.second)));
    }
    v1::Reply reply;
    *reply.mutable_chunk() = write.chunk();
    const auto body = to_body(reply);
    stream.chunks.emplace(arrival, Offered{id_of(request), body, write.readers()});
    calls_.park(request, {.describe =
                              [this, key, arrival](bool) {
                                  const auto& chunk = streams_.at(key).chunks.at(arrival);
                                  return fmt::format("the readers of {}: {} of {} have taken a chunk",
                                                     in_quotes(key.second), chunk.taken_by.size(), chunk.readers);
                              },
                          .withdraw =
                              [this, key, label, arrival](auto, const auto&) {
                                  streams_.at(key).chunks.erase(arrival);
                                  streams_.at(key).arrivals.erase(label);
                                  drop_if_idle(key);
                              }});
    for (const auto reader : std::exchange(stream.readers, {})) {
        calls_.answer(reader, body, Delivery::Kind::immediate);
    }
}

void Chunks::read(const v1::Request& request) {
    const auto& read = request.read_chunk();
    const Key key{read.step_id(), read.stream()};
    const auto call = id_of(request);
    auto& stream = streams_[key];
    if (read.has_taken()) {
        take(stream, {read.taken().source(), read.taken().number()}, call.lease);
    }
    for (const auto& [arrival, chunk] : stream.chunks) {
        if (!chunk.taken_by.contains(call.lease)) {
            calls_.answer(call, chunk.reply, Delivery::Kind::immediate);
            return;
        }
    }
    stream.readers.insert(call);
    calls_.park(request, {.describe = [key](bool) { return "a chunk of " + in_quotes(key.second); },
                          .withdraw =
                              [this, key, call](auto, const auto&) {
                                  streams_.at(key).readers.erase(call);
                                  drop_if_idle(key);
                              }});
}

void Chunks::take(Stream& stream, const Label& label, LeaseId reader) {
    const auto arrival = stream.arrivals.find(label);
    if (arrival == stream.arrivals.end()) {
        return;
    }
    auto& chunk = stream.chunks.at(arrival->second);
    chunk.taken_by.insert(reader);
    if (chunk.taken_by.size() >= chunk.readers) {
        calls_.answer_once_in_memory(chunk.writer, success_body());
        stream.chunks.erase(arrival->second);
        stream.arrivals.erase(arrival);
    }
}

void Chunks::drop_if_idle(const Key& key) {
    if (const auto& stream = streams_.at(key); stream.chunks.empty() && stream.readers.empty()) {
        streams_.erase(key);
    }
}

void Chunks::end_step(std::uint64_t step_id, const Body& error) {
    for (auto next = streams_.lower_bound({step_id, ""}); next != streams_.end() && next->first.first == step_id;
         next = streams_.erase(next)) {
        for (const auto& [arrival, chunk] : next->second.chunks) {
            calls_.answer(chunk.writer, error);
        }
        for (const auto reader : next->second.readers) {
            calls_.answer(reader, error);
        }
    }
}

} // namespace rdv::core
