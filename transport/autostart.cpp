#include "transport/autostart.h"

#include <algorithm>
#include <array>

#include <strings.h>

#include "support/descriptors.h"
#include "support/installation.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv {

bool Autostart::is_enabled() {
    const std::string value(trim(environment("RDV_AUTOSTART").value_or("0")));
    return std::ranges::none_of(std::array{"0", "no", "false", "off"},
                                [&](const char* no) { return ::strcasecmp(value.c_str(), no) == 0; });
}

Autostart::Autostart(EventLoop& loop, std::string uri_path, std::function<void(const std::string&)> notice)
    : loop_(loop), uri_path_(std::move(uri_path)), notice_(std::move(notice)), pause_(loop) {}

void Autostart::try_to_start() {
    if (server_stderr_ || pause_.pending()) {
        return;
    }
    try {
        start_server();
    } catch (const std::exception& error) {
        end_attempt(error.what());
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
    server_stderr_->read([said](std::string_view text) { *said += text; },
                         [this, pid, said] { end_attempt(await_exit(pid) == 0 ? "" : std::string(trim(*said))); });
}

void Autostart::end_attempt(const std::string& complaint) {
    server_stderr_.reset();
    if (!complaint.empty() && std::exchange(last_complaint_, complaint) != complaint) {
        notice_("RDV_AUTOSTART could not start a server, and will try again: " + complaint);
    }
    pause_.start(std::chrono::seconds(complaint.empty() ? 1 : 10), [] {});
}

} // namespace rdv
