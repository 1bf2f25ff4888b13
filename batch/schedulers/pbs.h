// PBS Professional and OpenPBS, which torque.cpp builds on. An array is "NUMBER[].SERVER", and one of its elements
// "NUMBER[INDEX].SERVER".
#pragma once

#include "batch/scheduler.h"

namespace rdv::batch {

class Pbs : public Scheduler {
public:
    [[nodiscard]] std::string_view name() const override { return "pbs"; }

    [[nodiscard]] JobVariables job_variables() const override;
    [[nodiscard]] Allocation allocation(const Environment& job, std::string_view host) const override;
    [[nodiscard]] TimeLimit time_left(const Environment& job, const RunCommand& run) const override;
    [[nodiscard]] bool has_set_thread_count(const Environment& job, const RunCommand& run) const override;

    [[nodiscard]] bool is_available(const RunCommand& /*run*/) const override { return is_on_path("pbs_rstat"); }
    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& submitter) const override;
    [[nodiscard]] OptionNames array_option() const override { return {"-J"}; }
    [[nodiscard]] std::uint32_t largest_array(const RunCommand& run) const override;
    [[nodiscard]] Words directives(const JobRequest& request) const override;
    [[nodiscard]] std::string node_launcher(const JobRequest& /*request*/) const override { return "pbsdsh --"; }

    [[nodiscard]] std::vector<Command> submit_commands(const JobRequest& request) const override;
    [[nodiscard]] Words submitted_ids(std::string_view output) const override;
    [[nodiscard]] std::optional<Words> find(const JobRequest& request, const RunCommand& run) const override;
    [[nodiscard]] std::optional<Listing> list(const Words& ids, const RunCommand& run) const override;
    [[nodiscard]] std::vector<Command> cancel_commands(const Words& ids) const override;

protected:
    [[nodiscard]] static Words common_directives(const JobRequest& request);
};

} // namespace rdv::batch
