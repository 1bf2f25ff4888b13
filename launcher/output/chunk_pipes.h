// Joins pipes on different hosts through a stream of chunks. An empty chunk is a pipe's end.
#pragma once

#include <array>
#include <optional>

#include "launcher/output/lines.h"
#include "transport/chunks.h"

namespace rdv::launch {

/// The streams of an ordered step. Those for output are in the order of their descriptors.
inline constexpr const char* stdin_stream = "stdin";
inline constexpr std::array output_streams{"stdout", "stderr"};

/// Returns a pipe that is fed from `input`. The loop must not block on stdin, and must not make it non-blocking either,
/// since the shell shares that setting. `on_error` runs on another thread, with the errno, if a file is cut short.
[[nodiscard]] Descriptor pipe_from(Descriptor input, std::function<void(int)> on_error = {});

/// Sends what comes out of a pipe. If the reader has gone, the rest is dropped, so that the pipe's writers can end.
class PipeSender {
public:
    /// `on_finished` runs once, when the pipe has ended and nothing is under way.
    PipeSender(EventLoop& loop, Descriptor pipe, Lease& lease, ChunkStream stream, std::uint32_t source,
               ChunkWriter::Recipients audience, Action on_finished);

    /// Sends these before the pipe's bytes. Only right after construction.
    void begin_with(std::string bytes) { writer_.write(std::move(bytes)); }

private:
    void go_on();

    Channel pipe_;
    ChunkWriter writer_;
    Action on_finished_;
    bool ended_ = false;
    bool dropping_ = false;
};

/// Writes each source's chunks to a pipe of its own.
class PipeReceiver {
public:
    /// `pipes` has one for each source. When a pipe's reader has gone, its chunks are dropped and `on_unread`
    /// runs; without an `on_unread`, the writer is left waiting instead.
    PipeReceiver(EventLoop& loop, std::vector<Descriptor> pipes, Lease& lease, ChunkStream stream, Action on_unread);

    /// The last pipe takes all sources from its own on, in whole lines, and stays open when they end.
    void share_last_pipe() { shares_last_ = true; }

private:
    void receive(const v1::Chunk& chunk);

    std::vector<std::unique_ptr<Channel>> pipes_;
    Action on_unread_;
    /// The pipe that a chunk is being written to.
    std::optional<std::uint32_t> writing_;
    bool shares_last_ = false;
    /// The unfinished lines of the sources that share a pipe.
    std::map<std::uint32_t, LineSplitter> unfinished_;
    ChunkReader reader_;
};

} // namespace rdv::launch
