// An MPI that does not find its launcher runs each rank as a world of one, a singleton, and reports no error. rdv
// cannot see MPI_Init being called. It can see that the program has that call, and that no rank has reached the
// launcher.
#pragma once

#include "launcher/process/program.h"
#include "launcher/process/ranks.h"
#include "launcher/step/step_spec.h"
#include "support/worker.h"

namespace rdv::launch {

struct MpiUse {
    /// The MPI library that is linked, or empty.
    std::string library;
    /// The program has a call of MPI_Init that could not have reached rdv.
    bool calls_init = false;
};

class SingletonWatch {
public:
    using Tell = std::function<void(const std::string&)>;

    /// `app` is that of the part's first rank. `warn` runs once at most.
    SingletonWatch(EventLoop& loop, const Ranks& ranks, App app, Tell warn);

    /// For when the ranks are gone. `done` gets the cause if they must count as singletons.
    void judge(std::function<void(std::optional<std::string>)> done);

private:
    [[nodiscard]] bool has_nothing_to_find() const;
    /// Looks at the first rank's processes, since a script or a container hides the program from the command line.
    void look_after(std::chrono::milliseconds delay);
    void look_at_command(const Action& then);
    void note(const MpiUse& use);
    void warn();

    const Ranks& ranks_;
    App app_;
    Tell warn_;
    MpiUse found_;
    Timer timer_;
    Worker worker_;
};

} // namespace rdv::launch
