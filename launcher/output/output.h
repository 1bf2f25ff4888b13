// The ranks' stdout and stderr, on their way to the launcher's.
// While this lives, the launcher's own messages go the same way, so that writing one never blocks.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "launch.pb.h"
#include "launcher/output/capture.h"
#include "launcher/output/last_lines.h"
#include "launcher/output/output_relay.h"

namespace rdv::launch {

class Output {
public:
    /// `capture` may be null. Verbatim output is that of a remote shell: bytes through pipes, and not lines.
    Output(EventLoop& loop, Capture* capture, bool is_verbatim = false);
    Output(const Output&) = delete;
    Output& operator=(const Output&) = delete;
    ~Output();

    /// The ends that the rank gets as stdout and stderr. All ranks are added before start().
    /// `world` goes into the label, unless it is empty.
    [[nodiscard]] std::array<Descriptor, 2> add_rank(Rank rank, const wire::StepOptions& options,
                                                     const std::string& world);
    /// The same for text that is labelled already.
    [[nodiscard]] std::array<Descriptor, 2> add_pipes();
    /// See OutputRelay::Callbacks. This one runs on the loop.
    void on_broken_pipe(std::function<void(Rank)> handler) { on_broken_pipe_ = std::move(handler); }
    void start();
    /// Writes to these instead of the launcher's own streams, and leaves the launcher's messages alone.
    void start(std::array<Descriptor, 2> streams);
    /// Adds a message of rdv's to stderr. Only between start() and finish().
    void tell(std::string_view text);
    /// Adds whole lines that a rank has sent through its launcher. False if a slow reader has left no room for them.
    [[nodiscard]] bool add_lines(Rank rank, bool is_stderr, std::string_view lines);
    /// As in OutputRelay.
    [[nodiscard]] bool has_been_busy();
    [[nodiscard]] bool started() const { return !relays_.empty(); }
    [[nodiscard]] const LastLines& last_lines() const { return last_lines_; }

    /// For when nothing writes any more. `on_finished` gets the errno with which output was lost, or 0.
    void finish(std::function<void(int)> on_finished);

private:
    void start_relays(std::array<Descriptor, 2> streams);
    void add_pipes_for_lines();
    /// Safe from any thread.
    void post(Action action);
    void relay_finished(int error);
    void restore_stderr();

    EventLoop& loop_;
    Capture* capture_;
    bool is_verbatim_;
    LastLines last_lines_;
    std::array<std::vector<OutputRelay::Source>, 2> sources_;
    /// An action that a relay has posted to the loop checks this to learn whether the object still exists.
    const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
    std::function<void(int)> on_finished_;
    std::function<void(Rank)> on_broken_pipe_;
    std::vector<std::unique_ptr<OutputRelay>> relays_;
    std::optional<Channel> messages_;
    std::array<std::optional<Channel>, 2> added_lines_;
    /// The labels of the ranks whose output is shown.
    std::map<Rank, std::string> labels_;
    OutputRelay::Callbacks callbacks_;
    Descriptor real_stderr_;
    std::size_t open_relays_ = 0;
    int error_ = 0;
    bool has_added_lines_ = false;
};

} // namespace rdv::launch
