// The services to which rdv does not submit. Of these it knows only the variables that their jobs see.
#include "batch/scheduler.h"

namespace rdv::batch {
namespace {

class KnownByVariables : public Scheduler {
public:
    KnownByVariables(std::string_view name, JobVariables variables) : name_(name), variables_(std::move(variables)) {}

    [[nodiscard]] std::string_view name() const override { return name_; }
    [[nodiscard]] JobVariables job_variables() const override { return variables_; }

private:
    std::string_view name_;
    JobVariables variables_;
};

} // namespace

const Scheduler* aws_batch() {
    static const KnownByVariables scheduler("aws-batch", {.job = "AWS_BATCH_JOB_ID",
                                                          .index = "AWS_BATCH_JOB_ARRAY_INDEX",
                                                          .index_marks = ":",
                                                          .restarts = "AWS_BATCH_JOB_ATTEMPT",
                                                          .restarts_at_first = 1,
                                                          .patterns = {"AWS_BATCH_*"}});
    return &scheduler;
}

const Scheduler* azure_batch() {
    static const KnownByVariables scheduler(
        "azure-batch", {.job = "AZ_BATCH_JOB_ID", .task = "AZ_BATCH_TASK_ID", .patterns = {"AZ_BATCH_*"}});
    return &scheduler;
}

const Scheduler* kubernetes() {
    static const KnownByVariables scheduler("kubernetes",
                                            {.index = "JOB_COMPLETION_INDEX", .patterns = {"JOB_COMPLETION_INDEX"}});
    return &scheduler;
}

} // namespace rdv::batch
