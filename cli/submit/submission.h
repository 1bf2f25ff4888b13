// Jobs that `rdv submit` has handed to a scheduler, and the record of them that the server keeps.
#pragma once

#include <optional>
#include <string>

#include "agent/session.h"
#include "cli/submit/script.h"

namespace rdv::submit {

struct Submission {
    /// What its jobs show as Job.submission.
    std::string id;
    /// Empty with --submit-command.
    std::string scheduler;
    Words scheduler_ids;

    /// How many of its jobs are queued or run; nothing if the scheduler cannot be asked, or does not answer.
    [[nodiscard]] std::optional<std::size_t> live_jobs() const;
    /// Takes all its jobs out of the scheduler. False if that cannot be asked of it; throws if it refuses.
    [[nodiscard]] bool withdraw() const;
    /// "slurm job 17".
    [[nodiscard]] std::string describe() const;
    [[nodiscard]] bool is_part_of(const v1::GroupStatus& group) const;
};

[[nodiscard]] bool has_ended(const v1::GroupStatus& group);

/// Starts a server on this host, unless the one in `uri_file` answers.
void ensure_server(const std::string& uri_file);

/// The calls that `rdv submit` and `rdv cancel` make. They throw if the server fails them.
class Registry {
public:
    Registry(const std::string& uri, std::uint64_t timeout_ms) : session_(loop_, uri), timeout_ms_(timeout_ms) {}
    Registry(const Registry&) = delete;
    Registry& operator=(const Registry&) = delete;
    /// Gives up any claim at once.
    ~Registry() { session_.close(); }

    /// Keeps any other `rdv submit` from this group until `record` is called. False if the group is in use.
    [[nodiscard]] bool claim(const std::string& group);
    void record(const std::string& group, const Submission& submission);
    [[nodiscard]] std::optional<Submission> recorded(const std::string& group);
    /// Does nothing if a later submission has taken the record's place.
    void forget(const std::string& group, const Submission& submission);

    /// The newest group of this name.
    [[nodiscard]] std::optional<v1::GroupStatus> status(const std::string& group);
    /// Fails the group, and has the submission's later jobs refused. Returns how many jobs it had.
    int cancel(const std::string& group, const std::string& submission);

    [[nodiscard]] EventLoop& loop() { return loop_; }
    [[nodiscard]] Session& session() { return session_; }

private:
    /// Throws for any error but `tolerated`.
    v1::Reply call(v1::Request request, v1::Error::Code tolerated = v1::Error::UNSPECIFIED);
    void unpublish(const std::string& name);
    [[nodiscard]] bool is_in_use(const std::string& group);

    EventLoop loop_;
    Session session_;
    std::uint64_t timeout_ms_;
};

} // namespace rdv::submit
