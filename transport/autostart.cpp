#include "transport/autostart.h"

#include <algorithm>
#include <array>

#include <strings.h>

#include "host/installation.h"
#include "support/descriptors.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv {

bool Autostart::is_enabled() {
    const std::string value(trim(environment("RDV_AUTOSTART").value_or("0")));
    return std::ranges::none_of(std::array{"0", "no", "false", "off"},
                                [&](const char* no) { return ::strcasecmp(value.c_str(), no) == 0; });
}

Autostart::Autostart(EventLoop& loop, std::string uri_path, OnFailure on_failure)
    : loop_(loop), uri_path_(std::move(uri_path)), on_failure_(std::move(on_failure)), pause_(loop) {}

void Autostart::try_to_start() {
    if (server_stderr_ || pause_.pending()) {
        return;
    }
    try {
        start_server();
    } catch (const std::exception& error) {
        end_attempt(1, error.what());
    }
}

void Autostart::start_server() {
    auto pipe = make_pipe();
    const auto pid =
        spawn({.words = {server_program(), "--autostart", "--daemonize", "--report-uri", "file:" + uri_path_},
               .descriptors = {null_device, null_device, pipe.writer.get()}});
    const auto said = std::make_shared<std::string>();
    // A server that loses the election, or that serves, closes its stderr and has the command exit with 0.
    server_stderr_ = std::make_unique<Channel>(loop_, std::move(pipe.reader));
    server_stderr_->read(
        [said](std::string_view text) { *said += text; },
        [this, pid, said] { end_attempt(await_exit(pid).value_or(said->empty() ? 0 : 1), std::string(trim(*said))); });
}

void Autostart::end_attempt(int status, const std::string& cause) {
    constexpr int usage_status = 2;
    const bool has_failed = status != 0 && !cause.empty();
    server_stderr_.reset();
    pause_.start(std::chrono::seconds(has_failed ? 10 : 1), [] {});
    if (has_failed) {
        on_failure_(cause, status == hopeless_status || status == usage_status);
    }
}

} // namespace rdv
