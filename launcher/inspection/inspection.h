// A part's side of the questions about its ranks; inquiry.h is the asker's.
//
// It keeps one call open, and does nothing until a question comes. Looking at a process can block for as long as a
// file system does, so each question goes to a process of its own (inspector.h), and this only passes bytes on.
#pragma once

#include <list>

#include "launcher/process/ranks.h"
#include "launcher/step/step_link.h"
#include "transport/chunks.h"

namespace rdv::launch {

class Inspection {
public:
    Inspection(EventLoop& loop, StepLink& link, Keeper& keeper, Ranks& ranks);
    Inspection(const Inspection&) = delete;
    Inspection& operator=(const Inspection&) = delete;
    ~Inspection();

    /// Ends the inspectors. Call it when the keeper is shut down.
    void stop();

private:
    struct Conversation;

    /// Throws std::system_error.
    void answer(const std::string& bytes);

    EventLoop& loop_;
    StepLink& link_;
    Keeper& keeper_;
    Ranks& ranks_;
    std::list<Conversation> conversations_;
    Timer sweep_;
    ChunkReader questions_;
    bool stopped_ = false;
};

} // namespace rdv::launch
