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
    /// How long nothing may come.
    struct Patience {
        /// When only parts are left that have said nothing.
        std::chrono::milliseconds with_silent{};
        /// While some part is at work.
        std::chrono::milliseconds with_busy{};
    };

    /// `step` has its parts. `on_answer` gets one answer that names each rank in question; where none has come, its
    /// trouble says why. It may run from within this call.
    Inquiry(EventLoop& loop, Lease& lease, const v1::StepStatus& step, wire::Question question, Patience patience,
            std::function<void(const wire::Answer&)> on_answer);

    [[nodiscard]] bool is_over() const { return pending_.empty(); }

private:
    struct Pending {
        std::string unread;
        /// Those in question of which nothing has been said.
        std::set<std::uint32_t> ranks;
    };

    void receive(const v1::Chunk& chunk);
    void wait();
    void give_up(std::uint32_t part, const std::string& why);
    void give_up_all(const std::string& why);

    Patience patience_;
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
