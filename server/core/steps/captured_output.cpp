#include "server/core/steps/captured_output.h"

#include "support/text.h"

namespace rdv::core {
namespace {

constexpr std::size_t bytes_per_reply = 256 << 10;

std::size_t cost(const v1::OutputLine& line) {
    return line.text().size() + sizeof line + sizeof(std::string);
}

} // namespace

void CapturedOutput::append(const v1::Request& request) {
    const auto& append = request.append_output();
    const auto& group = groups_.require(append.group_id());
    static_cast<void>(Groups::require_member(group, request.lease()));
    auto& log = logs_[group.id];
    log.last_append = ++appends_;
    log.next += append.dropped();
    for (const auto& line : append.lines()) {
        log.lines.emplace_back(log.next++, line);
        log.bytes += cost(line);
        bytes_ += cost(line);
    }
    while (log.bytes > bytes_per_group) {
        drop_oldest_line(log);
    }
    while (bytes_ > bytes_in_all) {
        auto& stalest = std::ranges::min_element(logs_, {}, [](const auto& entry) {
                            return std::pair(entry.second.lines.empty(), entry.second.last_append);
                        })->second;
        while (bytes_ > bytes_in_all && !stalest.lines.empty()) {
            drop_oldest_line(stalest);
        }
    }
    calls_.answer_once_in_memory(id_of(request), success_body());
    wake_readers(group.name);
}

void CapturedOutput::drop_oldest_line(Log& log) {
    log.bytes -= cost(log.lines.front().second);
    bytes_ -= cost(log.lines.front().second);
    log.lines.pop_front();
}

v1::Output CapturedOutput::collect(const std::string& name, std::uint64_t from) const {
    v1::Output output;
    const auto& groups = groups_.named(name);
    if (admissions_.is_gathering(name) || groups.empty()) {
        return output;
    }
    const auto& group = *groups.back();
    output.set_lost_in_restart(group.restored && std::ranges::any_of(group.places, [](const Member* member) {
                                   return member->job.captures();
                               }));
    static const Log empty;
    const auto found = logs_.find(group.id);
    const auto& log = found == logs_.end() ? empty : found->second;
    // A position beyond the log's end dates from before a restart of the server, so that reader starts again.
    from = from > log.next ? 0 : from;
    auto line = std::ranges::lower_bound(log.lines, from, {}, [](const auto& entry) { return entry.first; });
    auto next = line == log.lines.end() ? log.next : line->first;
    output.set_dropped(next - from);
    for (std::size_t bytes = 0; line != log.lines.end() && line->first == next && bytes < bytes_per_reply; ++line) {
        *output.add_lines() = line->second;
        bytes += cost(line->second);
        ++next;
    }
    output.set_next(next);
    output.set_ended(next == log.next && !group.is_running());
    return output;
}

void CapturedOutput::answer(CallId call, v1::Output output) {
    v1::Reply reply;
    *reply.mutable_output() = std::move(output);
    calls_.answer(call, to_body(reply), Delivery::Kind::immediate);
}

void CapturedOutput::read(const v1::Request& request) {
    const auto& read = request.read_output();
    const auto& name = read.group();
    if (!read.wait() && groups_.named(name).empty() && !admissions_.is_gathering(name)) {
        throw Refusal(v1::Error::NOT_FOUND, "there is no group " + in_quotes(name));
    }
    const std::pair key{name, id_of(request)};
    if (!read.wait()) {
        answer(key.second, collect(name, read.from()));
        return;
    }
    readers_.emplace(key, read.from());
    calls_.park(request, {.describe = [name](bool) { return "output of group " + in_quotes(name); },
                          .withdraw = [this, key](auto, const auto&) { readers_.erase(key); }});
    wake_readers(name);
}

void CapturedOutput::wake_readers(const std::string& name) {
    for (auto next = readers_.lower_bound({name, {}}); next != readers_.end() && next->first.first == name;) {
        auto output = collect(name, next->second);
        if (output.lines().empty() && output.dropped() == 0 && !output.ended()) {
            ++next;
        } else {
            answer(next->first.second, std::move(output));
            next = readers_.erase(next);
        }
    }
}

void CapturedOutput::forget(std::uint64_t group_id) {
    if (const auto log = logs_.extract(group_id)) {
        bytes_ -= log.mapped().bytes;
    }
}

} // namespace rdv::core
