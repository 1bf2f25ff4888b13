// Runs a subprocess without holding up an event loop.
#pragma once

#include "support/event_loop.h"
#include "support/subprocess.h"

namespace rdv {

/// Destroying it kills the program.
class SubprocessWatch {
public:
    using OnEnd = std::function<void(const SubprocessResult&)>;

    /// Throws std::system_error if the program cannot be started.
    SubprocessWatch(EventLoop& loop, const SubprocessPlan& plan, OnEnd on_end);

private:
    void poll();

    Subprocess process_;
    Timer timer_;
    OnEnd on_end_;
};

} // namespace rdv
