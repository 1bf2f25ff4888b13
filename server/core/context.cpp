#include "server/core/context.h"

#include <fmt/core.h>

#include "proto/error_reply.h"
#include "records.pb.h"
#include "support/text.h"

namespace rdv::core {

Body Refusal::body() const {
    auto reply = error_reply(code_, what());
    if (failure_) {
        *reply.mutable_error()->mutable_failure() = *failure_;
    }
    return to_body(reply);
}

void check_limit(std::string_view what, std::uint64_t amount, std::uint64_t limit) {
    if (amount > limit) {
        throw Refusal(v1::Error::LIMIT, fmt::format("{} is {}; the limit is {}", what, amount, limit));
    }
}

Body to_body(const v1::Reply& reply) {
    return std::make_shared<const std::string>(reply.SerializeAsString());
}

Body success_body() {
    static const Body empty = to_body({});
    return empty;
}

Body error_body(v1::Error::Code code, const std::string& message) {
    return to_body(error_reply(code, message));
}

std::string describe(const v1::Client& client) {
    return fmt::format("{} on {} (pid {})", client.program().empty() ? "a program" : printable(client.program()),
                       printable(client.host()), client.pid());
}

void Budget::check_room(std::size_t bytes) const {
    if (held_ + bytes > limit_) {
        throw Refusal(v1::Error::LIMIT, fmt::format("the server holds {} bytes and this needs {} more; the limit is {} "
                                                    "(unpublish names, or raise rdv-server --max-memory)",
                                                    held_, bytes, limit_));
    }
}

void Journal::put(const std::string& key, const stored::Record& record) {
    changes_[key] = record.SerializeAsString();
    urgent_ = true;
}

void Journal::erase(const std::string& key) {
    erase_lazily(key);
    urgent_ = true;
}

store::Changes Journal::take_batch() {
    urgent_ = false;
    ++taken_;
    return std::exchange(changes_, {});
}

} // namespace rdv::core
