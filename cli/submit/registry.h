// The record of submissions that the server keeps, under names of rdv's own.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "cli/client.h"
#include "cli/submit/submission.h"

namespace rdv::submit {

[[nodiscard]] bool has_ended(const v1::GroupStatus& group);

/// Its calls throw if the server fails them.
class Registry {
public:
    explicit Registry(cli::Client& client) : client_(client) {}

    /// Keeps any other `rdv submit` from this group until `record` is called. False if the group is in use.
    [[nodiscard]] bool claim(const std::string& group);
    void record(const std::string& group, const Submission& submission);
    [[nodiscard]] std::optional<Submission> recorded(const std::string& group);
    /// Does nothing if a later submission has taken the record's place.
    void forget(const std::string& group, const Submission& submission);

    /// The submission for `group`, if no group of that name in `status` is as new as it.
    [[nodiscard]] std::optional<Submission> queued(const std::string& group, const v1::Status& status);
    /// The same by group, for all records among the names in `status`.
    [[nodiscard]] std::map<std::string, Submission> all_queued(const v1::Status& status);

    [[nodiscard]] std::optional<v1::GroupStatus> newest_group(const std::string& group);
    /// Fails the group, and has the submission's later jobs refused. Returns how many jobs it had.
    std::uint64_t cancel(const std::string& group, const std::string& submission);

private:
    /// Throws for any error but `tolerated`.
    v1::Reply call(v1::Request request, v1::Error::Code tolerated = v1::Error::UNSPECIFIED);
    void unpublish(const std::string& name);
    [[nodiscard]] bool is_in_use(const std::string& group);

    cli::Client& client_;
};

} // namespace rdv::submit
