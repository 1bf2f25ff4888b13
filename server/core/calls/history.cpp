#include "server/core/calls/history.h"

#include <fmt/core.h>

namespace rdv::core {
namespace {

constexpr std::size_t kept_bytes = 16 * limits::mebibyte;
constexpr int events_per_reply = 1024;

LogEntry::Severity severity_of(v1::Event::Kind kind) {
    switch (kind) {
    case v1::Event::NAME_PUBLISHED:
    case v1::Event::NAME_REMOVED:
    case v1::Event::FENCE_RELEASED:
    case v1::Event::MEMBER_LEFT:
        return LogEntry::Severity::detail;
    case v1::Event::FENCE_FAILED:
    case v1::Event::JOB_REFUSED:
    case v1::Event::MEMBER_UNREACHABLE:
    case v1::Event::GROUP_FAILED:
    case v1::Event::MEMBER_LOST:
    case v1::Event::STEP_FAILED:
        return LogEntry::Severity::warning;
    default:
        return LogEntry::Severity::normal;
    }
}

} // namespace

void History::record(v1::Event::Kind kind, const std::string& subject, const std::string& text) {
    ++revision_;
    changes_.push_back({context_.now(), kind, subject, text});
    bytes_ += subject.size() + text.size();
    while (changes_.size() > kept_events || bytes_ > kept_bytes) {
        bytes_ -= changes_.front().subject.size() + changes_.front().text.size();
        changes_.pop_front();
    }
    context_.effects.log.push_back({severity_of(kind), text});
    if (!watchers_.empty()) {
        const auto body = events_after(revision_ - 1);
        for (const auto call : std::exchange(watchers_, {})) {
            calls_.answer(call, body);
        }
    }
}

void History::watch(const v1::Request& request) {
    const auto call = id_of(request);
    const auto after = request.watch().after_revision();
    const auto oldest = revision_ - changes_.size();
    if (after == UINT64_MAX) {
        calls_.answer(call, events_after(oldest));
        return;
    }
    const auto started = request.watch().started_ms();
    if (after < oldest || after > revision_ || (started != 0 && started != to_ms(context_.started))) {
        throw Refusal(v1::Error::HISTORY_DROPPED,
                      fmt::format("the changes after revision {} are no longer kept, because the server has restarted "
                                  "or many have come since; it has those after revision {}",
                                  after, oldest));
    }
    if (after < revision_) {
        calls_.answer(call, events_after(after));
        return;
    }
    watchers_.insert(call);
    calls_.park(request, {.describe = [](bool) { return std::string("a change"); },
                          .withdraw = [this, call](auto, const auto&) { watchers_.erase(call); }});
}

Body History::events_after(std::uint64_t revision) const {
    v1::Reply reply;
    auto& events = *reply.mutable_events();
    for (auto next = revision + 1; next <= revision_ && events.events_size() < events_per_reply; ++next) {
        const auto& change = changes_[changes_.size() - 1 - (revision_ - next)];
        auto& event = *events.add_events();
        event.set_revision(next);
        event.set_time_ms(to_ms(change.time));
        event.set_kind(change.kind);
        event.set_subject(change.subject);
        event.set_text(change.text);
    }
    return to_body(reply);
}

} // namespace rdv::core
