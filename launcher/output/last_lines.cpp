#include "launcher/output/last_lines.h"

#include <algorithm>
#include <span>

#include "status/evidence.h"
#include "support/text.h"

namespace rdv::launch {

void LastLines::add(Rank rank, bool is_stderr, std::string_view text, Time now) {
    if (text.size() > kept_bytes) {
        text.remove_prefix(text.size() - kept_bytes);
        // The first line has lost its start.
        if (const auto end = text.find('\n'); end < text.size() - 1) {
            text.remove_prefix(end + 1);
        }
    }
    const auto cost_of = [](const Piece& piece) { return sizeof piece + piece.text.size(); };
    const std::lock_guard lock(mutex_);
    auto& [pieces, bytes] = streams_[rank].at(is_stderr ? 1 : 0);
    bytes += cost_of(pieces.emplace_back(Piece{now, std::string(text)}));
    for (; bytes - cost_of(pieces.front()) >= kept_bytes; pieces.pop_front()) {
        bytes -= cost_of(pieces.front());
    }
}

std::vector<LastLines::Piece> LastLines::lines_of(const Stream& stream) {
    std::vector<Piece> lines;
    bool is_open = false;
    for (const auto& piece : stream.pieces) {
        for (const auto text : split(piece.text, '\n')) {
            if (!std::exchange(is_open, false)) {
                lines.emplace_back();
            }
            lines.back().time = piece.time;
            lines.back().text += text;
        }
        is_open = true;
    }
    for (auto& line : lines) {
        // A terminal would show only the last state of a progress bar.
        line.text.erase(line.text.find_last_not_of(" \t\r") + 1);
        line.text.erase(0, line.text.rfind('\r') + 1);
        line.text.resize(utf8_prefix(line.text, evidence::line_bytes).size());
    }
    std::erase_if(lines, [](const Piece& line) { return line.text.empty(); });
    return lines;
}

v1::Evidence LastLines::evidence(const std::string& host, const std::optional<v1::Failure>& failure, Time now) const {
    const auto failed_rank = failure && failure->has_rank() ? std::optional(failure->rank()) : std::nullopt;
    const auto is_error = [](const Piece& line) { return evidence::looks_like_error(line.text); };
    v1::Evidence all;
    const std::lock_guard lock(mutex_);
    for (const auto& entry : streams_) {
        const auto rank = entry.first;
        const auto excerpt_of = [&](std::span<const Piece> lines) {
            v1::Excerpt excerpt;
            excerpt.set_rank(rank);
            excerpt.set_host(host);
            excerpt.set_time_ms(std::chrono::ceil<std::chrono::milliseconds>(lines.front().time - now).count());
            std::ranges::for_each(lines, [&](const Piece& line) { excerpt.add_lines(line.text); });
            return excerpt;
        };
        auto lines = lines_of(entry.second[0]);
        std::ranges::move(lines_of(entry.second[1]), std::back_inserter(lines));
        std::ranges::stable_sort(lines, {}, &Piece::time);

        v1::Evidence own;
        if (failure && !lines.empty()) {
            *own.add_last_lines() =
                excerpt_of(std::span(lines).last(std::min<std::size_t>(lines.size(), evidence::most_last_lines)));
        }
        // Prefer the latest errors, so that an early one that the rank survived does not hide them.
        if (const auto last = std::find_if(lines.rbegin(), lines.rend(), is_error); last != lines.rend()) {
            const auto since = last->time - std::chrono::milliseconds(evidence::recent_ms);
            const std::span rest(
                std::ranges::find_if(lines, [&](const Piece& line) { return line.time >= since && is_error(line); }),
                lines.end());
            *own.add_errors() = excerpt_of(rest.first(std::min<std::size_t>(rest.size(), evidence::lines_of_error)));
        }
        evidence::merge(all, own, 0, 0, failed_rank);
    }
    return all;
}

} // namespace rdv::launch
