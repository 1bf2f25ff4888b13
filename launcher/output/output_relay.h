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
#include "support/system.h"

namespace rdv::launch {

class OutputRelay {
public:
    struct Source {
        Descriptor pipe;
        std::string label;
        /// Nothing for the launcher's own messages.
        std::optional<Rank> rank;
        bool is_stderr = false;
    };

    /// These run on the relay's thread, and never after the relay is destroyed.
    struct Callbacks {
        /// Optional. Sees the ranks' lines before they are labelled.
        std::function<void(Rank, bool is_stderr, std::string_view)> on_lines;
        /// Gets the errno with which output was lost, or 0.
        std::function<void(int)> on_finished;
    };

    OutputRelay(Descriptor stream, std::vector<Source> sources, Callbacks callbacks);
    OutputRelay(const OutputRelay&) = delete;
    OutputRelay& operator=(const OutputRelay&) = delete;
    /// Does not wait for a slow reader.
    ~OutputRelay();

    /// Passes on what the pipes hold, and then calls `on_finished`.
    void finish() { keep_going_.reset(); }

private:
    class Worker;

    Descriptor keep_going_;
    std::shared_ptr<Worker> worker_;
    std::thread thread_;
};

} // namespace rdv::launch
