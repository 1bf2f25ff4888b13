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
    [[nodiscard]] std::string notice_in(std::string_view output, const std::string& job) const override;
    [[nodiscard]] JobEnd read_notice(const std::string& notice) const override;
    [[nodiscard]] std::string final_output_file(const Environment& job, const RunCommand& run) const override;
    [[nodiscard]] EndSignals end_signals() const override {
        return {.reach_all = true, .time_after_limit = std::chrono::seconds(10)};
    }

    [[nodiscard]] bool is_available(const RunCommand& /*run*/) const override { return is_on_path("pbs_rstat"); }
    [[nodiscard]] OptionsRead read_options(const JobRequest& request, const Environment& submitter) const override;
    [[nodiscard]] std::optional<std::vector<Cap>> caps(const JobRequest& request, const Environment& submitter,
                                                       const RunCommand& run) const override;
    [[nodiscard]] QueueRules queue_rules(const JobRequest& request, const Environment& submitter,
                                         const RunCommand& run) const override;
    [[nodiscard]] Excess excess_in(std::string_view words) const override;
    [[nodiscard]] OptionNames array_option() const override { return {"-J"}; }
    [[nodiscard]] std::uint32_t largest_array(const RunCommand& run) const override;
    [[nodiscard]] Words directives(const JobRequest& request) const override;
    [[nodiscard]] std::string on_each_node(const JobRequest& request, const std::string& command) const override;
    [[nodiscard]] bool can_exclude_hosts() const override { return false; }

    [[nodiscard]] std::vector<Command> submit_commands(const JobRequest& request) const override;
    [[nodiscard]] Words submitted_ids(std::string_view output) const override;
    [[nodiscard]] bool means_full_queue(std::string_view errors) const override;
    [[nodiscard]] std::optional<Words> find(const JobRequest& request, const RunCommand& run) const override;
    [[nodiscard]] std::optional<Listing> list(const Words& ids, const RunCommand& run) const override;
    [[nodiscard]] std::vector<Command> cancel_commands(const Words& ids) const override;
    [[nodiscard]] std::optional<std::size_t> count_running_jobs(const RunCommand& run) const override;
    [[nodiscard]] std::optional<bool> has_reservations(const RunCommand& run) const override;
    [[nodiscard]] Listing history(const Words& ids, const RunCommand& run) const override;
    [[nodiscard]] std::string id_of(const std::string& own_name, const Words& ids) const override;
    [[nodiscard]] Words ids_of_siblings(const JobIdentity& job, const RunCommand& run) const override;

protected:
    /// A login shell starts the script, and its profile has replaced the PATH that came with the job.
    static constexpr const char* restore_path = R"(PATH=${PBS_O_PATH:-$PATH})";

    [[nodiscard]] static Words common_directives(const JobRequest& request);
};

} // namespace rdv::batch
