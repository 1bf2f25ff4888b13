#include "launcher/output/capture.h"

#include "launcher/output/lines.h"

namespace rdv::launch {
namespace {

constexpr std::size_t queue_bytes = std::size_t{1} << 20;
constexpr std::size_t call_bytes = std::size_t{64} << 10;
/// A longer line is kept as several.
constexpr std::size_t line_bytes = std::size_t{16} << 10;
constexpr std::chrono::milliseconds pause_between_calls{50};

std::size_t cost_of(const v1::OutputLine& line) {
    return sizeof line + line.text().size();
}

} // namespace

void Capture::add(Rank rank, bool is_stderr, std::string_view lines) {
    const std::lock_guard lock(mutex_);
    while (!lines.empty()) {
        const auto text = leading_lines(lines.substr(0, line_bytes), 0);
        lines.remove_prefix(text.size());
        auto& line = queue_.emplace_back();
        line.set_rank(rank);
        line.set_step_id(step_id_);
        line.set_is_stderr(is_stderr);
        line.set_text(text.data(), text.size() - (text.ends_with('\n') ? 1 : 0));
        queued_bytes_ += cost_of(line);
    }
    for (; queued_bytes_ > queue_bytes; queue_.pop_front()) {
        queued_bytes_ -= cost_of(queue_.front());
        ++dropped_;
    }
    if (!std::exchange(sending_, true)) {
        loop_.post([this, alive = std::weak_ptr(alive_)] {
            if (!alive.expired()) {
                send();
            }
        });
    }
}

void Capture::hurry() {
    hurrying_ = true;
    if (pause_.pending()) {
        pause_.cancel();
        send();
    }
}

void Capture::finish(Action on_delivered) {
    on_delivered_ = std::move(on_delivered);
    hurry();
    if (!sending_) {
        send();
    }
}

void Capture::send() {
    v1::Request request;
    auto& output = *request.mutable_append_output();
    {
        const std::lock_guard lock(mutex_);
        sending_ = !queue_.empty();
        if (!sending_) {
            if (on_delivered_) {
                std::exchange(on_delivered_, {})();
            }
            return;
        }
        output.set_dropped(std::exchange(dropped_, 0));
        for (const auto before = queued_bytes_; !queue_.empty() && before - queued_bytes_ < call_bytes;
             queue_.pop_front()) {
            queued_bytes_ -= cost_of(queue_.front());
            *output.add_lines() = std::move(queue_.front());
        }
    }
    output.set_group_id(group_id_);
    call_ = member_.call(std::move(request), [this](const v1::Reply& /*reply*/) {
        pause_.start(hurrying_ ? std::chrono::milliseconds{} : pause_between_calls, [this] { send(); });
    });
}

} // namespace rdv::launch
