// What the parts of a step settle before any rank starts: the first job's variables, and the staged files.
#pragma once

#include "launcher/files/staging.h"
#include "launcher/placement/apps.h"
#include "launcher/step/step.h"
#include "launcher/step/step_link.h"
#include "launcher/step/step_spec.h"

namespace rdv::launch {

/// What the first job gives to all, and which program each rank runs.
struct Shared {
    Variables exported;
    std::optional<TorchMaster> torch;
    std::vector<std::string> collect;
    std::vector<AppRun> apps{};
};

/// Any error fails the step.
class Setup {
public:
    /// `on_ready` runs when every part has its files. That may be before this returns.
    Setup(NodeContext& node, const StepSpec& spec, StepLink& link, Sandbox& sandbox,
          std::function<void(const Shared&)> on_ready);

private:
    void settle(const StepLink::Entries& entries);
    void settle_ordered(const StepLink::Entries& entries);
    void await_ordered_files();
    void stage(const std::vector<bool>& needs_files);
    void receive_files(const std::vector<std::filesystem::path>& folders = {});
    void await_all_files();
    [[nodiscard]] Transfer staging();

    NodeContext& node_;
    const StepSpec& spec_;
    StepLink& link_;
    Sandbox& sandbox_;
    std::function<void(const Shared&)> on_ready_;
    const std::vector<std::filesystem::path> stage_;
    Shared shared_;
    std::optional<StageGuard> guard_;
    std::optional<StageSender> sender_;
    std::optional<StageReceiver> receiver_;
};

} // namespace rdv::launch
