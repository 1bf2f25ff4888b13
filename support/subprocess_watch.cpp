#include "support/subprocess_watch.h"

namespace rdv {

SubprocessWatch::SubprocessWatch(EventLoop& loop, const SubprocessPlan& plan, OnEnd on_end)
    : process_(plan), timer_(loop), on_end_(std::move(on_end)) {
    timer_.start({}, [this] { poll(); });
}

void SubprocessWatch::poll() {
    if (const auto pause = process_.poll()) {
        timer_.start(std::chrono::ceil<std::chrono::milliseconds>(*pause), [this] { poll(); });
    } else {
        // The callback may destroy this object, so it must not run from a member.
        std::exchange(on_end_, {})(process_.result());
    }
}

} // namespace rdv
