// One question to the launchers of a step, and their answers; inspection.h is a launcher's side.
#pragma once

#include <chrono>
#include <set>

#include "inspection.pb.h"
#include "transport/chunks.h"

namespace rdv::launch {

/// A lease can make one inquiry of each step. The launchers stop working on it when the lease ends.
class Inquiry {
public:
    /// How long the launchers may be silent before the inquiry gives up on them.
    struct Timeout {
        /// This holds when none of the remaining parts has acknowledged the question.
        std::chrono::milliseconds if_silent{};
        /// This holds while some part has said that it is at work.
        std::chrono::milliseconds if_busy{};
    };

    /// `step` has its parts. `on_answer` gets one answer that names each rank in question; where none has come, its
    /// trouble says why. It may run from within this call.
    Inquiry(EventLoop& loop, Lease& lease, const v1::StepStatus& step, wire::Question question, Timeout timeout,
            std::function<void(const wire::Answer&)> on_answer);

    [[nodiscard]] bool is_over() const { return pending_.empty(); }

private:
    struct Pending {
        std::string unread;
        /// The ranks that were asked about, and for which no answer has come yet.
        std::set<std::uint32_t> ranks;
    };

    void receive(const v1::Chunk& chunk);
    void wait();
    void give_up(std::uint32_t part, const std::string& why);
    void give_up_all(const std::string& why);

    Timeout timeout_;
    std::function<void(const wire::Answer&)> on_answer_;
    std::map<std::uint32_t, Pending> pending_;
    std::set<std::uint32_t> busy_;
    Timer limit_;
    ChunkWriter question_;
    ChunkReader answers_;
};

/// The trouble of a rank whose launcher is silent.
inline constexpr const char* no_answer = "no answer";

} // namespace rdv::launch
