#include "agent/autostart.h"

#include "support/descriptors.h"
#include "support/installation.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv {

bool Autostart::is_enabled() {
    const auto value = environment("RDV_AUTOSTART").value_or("0");
    return value != "0" && value != "no" && value != "false" && value != "off";
}

Autostart::Autostart(EventLoop& loop, std::string uri_path, std::function<void(const std::string&)> notice)
    : loop_(loop), uri_path_(std::move(uri_path)), notice_(std::move(notice)), pause_(loop) {}

void Autostart::try_to_start() {
    if (complaints_ || pause_.pending()) {
        return;
    }
    try {
        start_server();
    } catch (const std::exception& error) {
        complaint_ = error.what();
        attempt_ended();
    }
}

void Autostart::start_server() {
    auto pipe = make_pipe();
    pid_ = spawn({.words = {server_program(), "--autostart", "--daemonize", "--report-uri", "file:" + uri_path_},
                  .descriptors = {null_device, null_device, pipe.writer.get()}});
    // A server that loses the election, or that serves, closes its stderr without a word.
    complaints_ = std::make_unique<Channel>(loop_, std::move(pipe.reader));
    complaints_->read([this](std::string_view text) { complaint_ += text; }, [this] { attempt_ended(); });
}

void Autostart::attempt_ended() {
    complaints_.reset();
    if (const int pid = std::exchange(pid_, 0); pid > 0) {
        await_exit(pid);
    }
    const std::string complaint(trim(std::exchange(complaint_, {})));
    if (!complaint.empty() && std::exchange(last_complaint_, complaint) != complaint) {
        notice_("RDV_AUTOSTART could not start a server, and will try again: " + complaint);
    }
    pause_.start(std::chrono::seconds(complaint.empty() ? 1 : 10), [] {});
}

} // namespace rdv
