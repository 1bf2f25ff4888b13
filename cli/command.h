// What the subcommands of `rdv` share.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>

#include "rdv/v1/rdv.pb.h"
#include "support/command_line.h"
#include "support/range_list.h"

namespace rdv::cli {

/// `--uri` and `--timeout`, which default to RDV_URI and RDV_TIMEOUT.
class ServerOptions {
public:
    ServerOptions() = default;
    /// For a command that has read the two options itself.
    ServerOptions(std::optional<std::string> uri, std::optional<std::string> timeout)
        : uri_(std::move(uri)), timeout_(std::move(timeout)) {}

    void add_to(CommandLine& command);

    /// The server that the user names. Failing that, the default one of `rdv submit`.
    /// Throws std::runtime_error, saying what to set, if there is neither.
    [[nodiscard]] std::string uri() const;
    /// Empty if the user names none.
    [[nodiscard]] std::string named_uri() const;
    [[nodiscard]] bool has_uri() const;
    [[nodiscard]] bool has_uri_option() const { return uri_.has_value(); }
    /// The value for Request.timeout_ms. Throws UsageError if the user's text is not a duration.
    [[nodiscard]] std::uint64_t timeout_ms(std::chrono::milliseconds otherwise = {}) const;
    /// For another program's --timeout or RDV_TIMEOUT; nothing if there is no limit.
    [[nodiscard]] std::optional<std::string> timeout_seconds() const;

private:
    std::optional<std::string> uri_;
    std::optional<std::string> timeout_;
};

/// Where `rdv submit` keeps a server if the user names none; nothing without HOME.
[[nodiscard]] std::optional<std::filesystem::path> default_uri_file();

/// How long a command that only looks at the server, or stops it, waits for one by default.
inline constexpr std::chrono::seconds query_timeout{10};

/// Throws std::runtime_error with the message of an error reply.
v1::Reply expect_success(v1::Reply reply);

/// Makes one call on a lease of its own and returns its successful reply.
v1::Reply call_server(const ServerOptions& server, v1::Request request, std::chrono::milliseconds default_timeout = {});

/// Throws UsageError unless `text`, which is the command's `what`, can be the name of something.
const std::string& checked_name(const std::string& text, const std::string& what);

/// Throws UsageError unless `text`, which is the command's `what`, is a TIME.
[[nodiscard]] std::chrono::milliseconds checked_duration(const std::string& text, const std::string& what);

/// Writes to stdout. Throws if that fails, as on a full disk.
void print(std::string_view text);

// Each adds subcommands to `rdv`; main.cpp calls them in the order of the help text.
void add_submit_command(CommandLine& rdv);
void add_cancel_command(CommandLine& rdv);
void add_supervise_command(CommandLine& rdv);
void add_run_commands(CommandLine& rdv);
void add_step_commands(CommandLine& rdv);
void add_shell_commands(CommandLine& rdv);
void add_status_commands(CommandLine& rdv);
void add_why_command(CommandLine& rdv);
void add_web_command(CommandLine& rdv);
void add_logs_command(CommandLine& rdv);
void add_doctor_command(CommandLine& rdv);
void add_name_commands(CommandLine& rdv);
void add_service_commands(CommandLine& rdv);

/// As "1-3,7".
[[nodiscard]] std::string step_numbers(const auto& steps) {
    RangeList numbers;
    for (const v1::StepStatus& step : steps) {
        numbers.add(static_cast<std::uint32_t>(step.number()));
    }
    return numbers.text();
}

} // namespace rdv::cli
