#include "launcher/inspection/inquiry.h"

#include "launcher/inspection/streams.h"
#include "support/range_list.h"
#include "transport/frames.h"

namespace rdv::launch {
namespace {

std::string trouble_of(const v1::Error& error) {
    const bool has_ended = error.code() == v1::Error::GROUP_ENDED || error.code() == v1::Error::GROUP_FAILED;
    return has_ended ? "exited" : error.message();
}

} // namespace

Inquiry::Inquiry(EventLoop& loop, Lease& lease, const v1::StepStatus& step, wire::Question question, Timeout timeout,
                 std::function<void(const wire::Answer&)> on_answer)
    : timeout_(timeout), on_answer_(std::move(on_answer)), limit_(loop),
      question_(
          lease, question_stream(step.id()), static_cast<std::uint32_t>(lease.id()), {.readers = step.part_count()},
          [] {}, [this](const v1::Error& error) { give_up_all(trouble_of(error)); }),
      answers_(
          lease, answer_stream(step.id(), lease.id()), [this](const v1::Chunk& chunk) { receive(chunk); },
          [this](const v1::Error& error) { give_up_all(trouble_of(error)); }) {
    const auto chosen = RangeList::parse(question.ranks()).value_or(RangeList{});
    for (std::uint32_t index = 0; const auto& part : step.parts()) {
        for (auto rank = part.first_rank(); rank < part.first_rank() + part.rank_count(); ++rank) {
            if (chosen.chooses(rank)) {
                pending_[index].ranks.insert(rank);
            }
        }
        if (part.done_ms() != 0) {
            give_up(index, "exited");
        }
        ++index;
    }
    question.set_asker(lease.id());
    question_.write(question.SerializeAsString());
    wait();
}

void Inquiry::receive(const v1::Chunk& chunk) {
    answers_.take();
    const auto part = pending_.find(chunk.source());
    if (part == pending_.end()) {
        return;
    }
    busy_.insert(chunk.source());
    auto& [unread, ranks] = part->second;
    unread += chunk.data();
    for (wire::Answer answer; take_frame(unread, answer);) {
        if (!answer.has_rank() || ranks.erase(answer.rank()) > 0) {
            on_answer_(answer);
        }
    }
    if (chunk.data().empty() || ranks.empty()) {
        give_up(chunk.source(), "the process that looks at it has ended early");
    }
    wait();
}

void Inquiry::wait() {
    limit_.start(busy_.empty() ? timeout_.if_silent : timeout_.if_busy, [this] { give_up_all(no_answer); });
}

void Inquiry::give_up(std::uint32_t part, const std::string& why) {
    busy_.erase(part);
    if (const auto pending = pending_.extract(part)) {
        wire::Answer answer;
        answer.set_trouble(why);
        for (const auto rank : pending.mapped().ranks) {
            answer.set_rank(rank);
            on_answer_(answer);
        }
    }
}

void Inquiry::give_up_all(const std::string& why) {
    while (!pending_.empty()) {
        give_up(pending_.begin()->first, why);
    }
}

} // namespace rdv::launch
