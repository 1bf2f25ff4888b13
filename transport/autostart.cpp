#include "transport/autostart.h"

#include <algorithm>
#include <array>

#include <strings.h>

#include "host/installation.h"
#include "support/text.h"

namespace rdv {

bool Autostart::is_enabled() {
    const std::string value(trim(environment("RDV_AUTOSTART").value_or("0")));
    return std::ranges::none_of(std::array{"0", "no", "false", "off"},
                                [&](const char* no) { return ::strcasecmp(value.c_str(), no) == 0; });
}

bool Autostart::is_forbidden() {
    return environment("RDV_AUTOSTART") && !is_enabled();
}

bool Autostart::may_revive(const std::string& uri_path) {
    std::error_code ignored;
    return !is_forbidden() && std::filesystem::exists(uri_path, ignored) &&
           std::filesystem::exists(uri_path + ".state.servers", ignored);
}

SubprocessPlan Autostart::plan_for(const std::string& uri_path, Purpose purpose) {
    // The command exits with 0 once the server serves, or has lost the election.
    SubprocessPlan plan{.words = {server_program(), "--autostart", "--daemonize", "--report-uri", "file:" + uri_path},
                        .time_limit = std::chrono::minutes(10)};
    if (purpose != Purpose::job) {
        plan.words.emplace_back("--idle-exit=1h");
    }
    if (purpose == Purpose::revival) {
        plan.words.emplace_back("--revive");
    }
    return plan;
}

Autostart::Autostart(EventLoop& loop, std::string uri_path, Action on_success, OnFailure on_failure)
    : loop_(loop), uri_path_(std::move(uri_path)), on_success_(std::move(on_success)),
      on_failure_(std::move(on_failure)), pause_(loop) {}

bool Autostart::try_to_start(Purpose purpose) {
    if (purpose == Purpose::revival && (cannot_revive_ || !may_revive(uri_path_))) {
        return false;
    }
    try {
        if (!attempt_ && !pause_.pending()) {
            attempt_.emplace(loop_, plan_for(uri_path_, purpose), [this](const SubprocessResult& result) {
                end_attempt(result.status, std::string(trim(result.errors)));
            });
        }
    } catch (const std::system_error& error) {
        end_attempt(1, error.what());
    }
    return true;
}

void Autostart::end_attempt(int status, const std::string& cause) {
    constexpr int usage_status = 2;
    const bool has_failed = status != 0 && status != not_revivable_status && !cause.empty();
    cannot_revive_ = status == hopeless_status || status == not_revivable_status;
    attempt_.reset();
    pause_.start(std::chrono::seconds(has_failed ? 10 : 1), [] {});
    if (has_failed) {
        on_failure_(cause, status == hopeless_status || status == usage_status);
    } else if (status == 0) {
        on_success_();
    }
}

} // namespace rdv
