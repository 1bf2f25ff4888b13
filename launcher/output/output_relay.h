// Copies the ranks' output to one of the launcher's own streams, in whole lines.
//
// It has a thread of its own, which blocks when the stream's reader is slow. The ranks then block
// too, as they would without a launcher, and the event loop does not.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "launcher/placement/layout.h"
#include "support/descriptors.h"

namespace rdv::launch {

/// For a rank's stdout: a pseudo-terminal that changes no byte, or a pipe where none is to be had. On a terminal the C
/// library writes each line at once, so that a crash loses none.
[[nodiscard]] Pipe make_line_pipe();

class OutputRelay {
public:
    struct Source {
        /// This may also be the master of a pseudo-terminal.
        Descriptor pipe;
        std::string label;
        /// Nothing for the launcher's own messages.
        std::optional<Rank> rank;
        bool is_stderr = false;
        /// Only the callbacks see its lines.
        bool is_muted = false;
        /// Its bytes go on as they come. If it has a rank, the relay finishes only when all its writers have gone.
        bool is_verbatim = false;
    };

    /// These run on the relay's thread, and never after the relay is destroyed.
    struct Callbacks {
        /// Optional. Sees the ranks' lines before they are labelled.
        std::function<void(Rank, bool is_stderr, std::string_view)> on_lines;
        /// `on_lines` passes them on, so the ranks may go on writing when the stream's reader has gone.
        bool captures = false;
        /// Gets the errno with which output was lost, or 0.
        std::function<void(int)> on_finished;
        /// Optional. The rank has written to a pseudo-terminal after the stream's reader had gone. That raises no
        /// SIGPIPE by itself, so the rank is left a moment to get it from here, before its writes begin to fail.
        std::function<void(Rank)> on_broken_pipe;
    };

    OutputRelay(Descriptor stream, std::vector<Source> sources, Callbacks callbacks);
    OutputRelay(const OutputRelay&) = delete;
    OutputRelay& operator=(const OutputRelay&) = delete;
    /// Does not wait for a slow reader.
    ~OutputRelay();

    /// Whether a rank has written since the last call, or the stream's reader holds the relay up.
    [[nodiscard]] bool has_been_busy();

    /// Passes on what the pipes hold, and then calls `on_finished`.
    void finish() { keep_going_.reset(); }

private:
    class Worker;

    Descriptor keep_going_;
    std::shared_ptr<Worker> worker_;
    std::thread thread_;
};

} // namespace rdv::launch
