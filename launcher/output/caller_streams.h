// A part's stdin and output in a step that was ordered: they come from its caller and go there, through the server.
#pragma once

#include <list>

#include "launcher/output/chunk_pipes.h"
#include "launcher/step/step_link.h"

namespace rdv::launch {

class CallerStreams {
public:
    CallerStreams(EventLoop& loop, StepLink& link, std::uint64_t caller) : loop_(loop), link_(link), caller_(caller) {}

    // These throw std::system_error, and may each be called once.
    /// For the rank that reads it.
    [[nodiscard]] Descriptor open_stdin();
    /// Where the part's stdout and stderr go. The caller reads those of the step `root`, and `source` is the part's
    /// number in that one's family.
    [[nodiscard]] std::array<Descriptor, 2> open_output(std::uint64_t root, std::uint32_t source);

    /// `on_delivered` runs once the output's descriptors are closed, and the caller has it all or has gone.
    void finish(Action on_delivered);

private:
    void check_delivery();

    EventLoop& loop_;
    StepLink& link_;
    std::uint64_t caller_;
    std::optional<PipeReceiver> input_;
    std::list<PipeSender> output_;
    std::size_t finished_ = 0;
    Action on_delivered_;
};

} // namespace rdv::launch
