// Watches one part of a step for signs of life, and tells the server of its silences. The server joins those of all
// parts (server/core/steps/silence.h), and tells one of them the result. That one takes the stacks and fails the step.
#pragma once

#include "launcher/process/ranks.h"
#include "launcher/step/step.h"
#include "launcher/step/step_link.h"
#include "launcher/step/step_spec.h"
#include "launcher/watch/signs_of_life.h"
#include "launcher/watch/silence_clock.h"
#include "support/subprocess_watch.h"
#include "support/worker.h"

namespace rdv::launch {

class Watchdog {
public:
    /// `is_busy` says whether the ranks have printed since its last call, or have a reason to be silent.
    Watchdog(const NodeContext& node, const StepSpec& spec, StepLink& link, Ranks& ranks,
             std::function<bool()> is_busy);

    /// Call it before the ranks start. It notes how the files of --progress are, and then runs `then`.
    void prepare(const Action& then);
    /// The ranks have started.
    void start();
    /// The ranks have ended. Looks at the files for the last time, and then runs `then`.
    void conclude(const Action& then);

    /// The step's number, once the server has told it.
    void know_number(std::uint64_t number) { number_ = number; }

private:
    struct Signs {
        std::string files;
        ProcessSigns processes;
    };

    void look(const Action& then);
    /// Gives up waiting after a moment.
    void look_briefly(const Action& then);
    void take(const Signs& signs);
    void begin_tick();
    void end_tick();
    void take_stacks();
    void fail_step(const std::string& stacks);

    const NodeContext& node_;
    const StepSpec& spec_;
    StepLink& link_;
    Ranks& ranks_;
    std::function<bool()> is_busy_;
    std::chrono::milliseconds limit_;
    std::vector<std::string> patterns_;
    std::uint64_t number_ = 0;
    std::optional<SilenceClock> clock_;
    std::optional<Signs> last_signs_;
    bool has_seen_life_ = false;
    bool has_progressed_ = false;
    bool is_looking_ = false;
    bool has_stalled_ = false;
    bool ranks_gone_ = false;
    Call report_;
    Timer tick_;
    Timer look_limit_;
    std::optional<SubprocessWatch> stacks_;
    Worker worker_;
};

} // namespace rdv::launch
