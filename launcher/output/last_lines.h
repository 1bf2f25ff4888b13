// Keeps the end of each rank's output, and picks from it what may explain a failure. Does no I/O.
// While the ranks run it only copies bytes; it looks at them once, when they have ended.
#pragma once

#include <array>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>

#include "launcher/placement/layout.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv::launch {

class LastLines {
public:
    using Time = std::chrono::steady_clock::time_point;

    /// Of each stream of each rank.
    static constexpr std::size_t kept_bytes = std::size_t{16} << 10;

    /// Safe from any thread.
    void add(Rank rank, bool is_stderr, std::string_view text, Time now);

    /// The ranks' errors. With a `failure`, also the last lines of its rank and of rank 0.
    [[nodiscard]] v1::Evidence evidence(const std::string& host, const std::optional<v1::Failure>& failure,
                                        Time now) const;

private:
    struct Piece {
        Time time;
        std::string text;
    };
    struct Stream {
        std::deque<Piece> pieces;
        std::size_t bytes = 0;
    };

    /// Returns the lines that are not blank, each as a piece of its own.
    [[nodiscard]] static std::vector<Piece> lines_of(const Stream& stream);

    mutable std::mutex mutex_;
    std::map<Rank, std::array<Stream, 2>> streams_;
};

} // namespace rdv::launch
