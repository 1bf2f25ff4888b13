// The record of submissions that the server keeps, under names of rdv's own.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "cli/client.h"
#include "cli/submit/submission.h"
#include "supervisor/planner.h"

namespace rdv::submit {

/// Its calls throw if the server fails them.
class Registry {
public:
    explicit Registry(cli::Client& client) : client_(client) {}

    /// Keeps everybody else from submitting jobs for this group, until `unlock`. False if another has the lock.
    [[nodiscard]] bool lock(const std::string& group);
    void unlock(const std::string& group);
    /// Takes the lock for a new submission. False if the group is in use.
    [[nodiscard]] bool claim(const std::string& group);

    void record(const Recipe& recipe, const Submission& submission);
    [[nodiscard]] std::optional<Submission> recorded(const std::string& group);
    /// Nothing for a submission of release 1.
    [[nodiscard]] std::optional<Recipe> recipe(const std::string& group);
    /// Called by each job. The server forgets a group whose waiting jobs have all left.
    void note_start(const std::string& group, const std::string& submission);
    /// Does nothing if a later submission has taken the record's place.
    void forget(const std::string& group, const Submission& submission);

    /// The submission for `group`, if no group of that name in `status` is as new as it.
    [[nodiscard]] std::optional<Submission> queued(const std::string& group, const v1::Status& status);
    /// The same by group, for all records among the names in `status`.
    [[nodiscard]] std::map<std::string, Submission> all_queued(const v1::Status& status);

    [[nodiscard]] std::optional<v1::GroupStatus> newest_group(const std::string& group);
    /// Fails the group, and has the submission's later jobs refused. Returns how many jobs it had.
    std::uint64_t cancel(const std::string& group, const std::string& submission, const std::string& reason);

    /// Cancels and withdraws the held group that is submitted under this name, if none of its jobs is there to release.
    /// Returns its submission then.
    std::optional<Submission> withdraw_queued_hold(const std::string& group);

    /// Makes the caller, whom `token` stands for, the submission's only supervisor while its lease lasts.
    /// False if another is.
    [[nodiscard]] bool lead(const Submission& submission, const std::string& token);
    void resign(const Submission& submission);

private:
    /// Throws for any error but `tolerated`.
    v1::Reply call(v1::Request request, v1::Error::Code tolerated = v1::Error::UNSPECIFIED);
    [[nodiscard]] std::optional<std::string> lookup(const std::string& name);
    /// For as long as the lease lasts. False if the name is taken.
    [[nodiscard]] bool hold(const std::string& name, const std::string& value);
    void store(const std::string& name, const std::string& value);
    void unpublish(const std::string& name);
    [[nodiscard]] bool is_in_use(const std::string& group);

    cli::Client& client_;
};

} // namespace rdv::submit
