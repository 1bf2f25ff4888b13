// The recent changes, each under its revision, and the calls that watch them.
#pragma once

#include <deque>

#include "server/core/calls/calls.h"

namespace rdv::core {

class History {
public:
    static constexpr std::size_t kept_events = 65536;

    History(Context& context, Calls& calls, std::uint64_t revision)
        : context_(context), calls_(calls), revision_(revision) {}

    void record(v1::Event::Kind kind, const std::string& subject, const std::string& text);
    void watch(const v1::Request& request);
    [[nodiscard]] std::uint64_t revision() const { return revision_; }

private:
    struct Change {
        Time time;
        v1::Event::Kind kind;
        std::string subject;
        std::string text;
    };

    [[nodiscard]] Body events_after(std::uint64_t revision) const;

    Context& context_;
    Calls& calls_;
    std::uint64_t revision_;
    std::deque<Change> changes_;
    std::size_t bytes_ = 0;
    /// All of them have seen everything up to `revision_`.
    std::set<CallId> watchers_;
};

} // namespace rdv::core
