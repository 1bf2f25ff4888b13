#include "launcher/pmix/exchange.h"

#include <algorithm>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::launch {
namespace {

/// Keys are "PORT:accept" and "PORT:connect", and then "PORT:STEP:send:N" and "PORT:STEP:recv:N".
bool opens_connection(std::string_view key) {
    return key.ends_with(":accept") || key.ends_with(":connect");
}

std::string port_of(std::string_view key) {
    for (int parts = opens_connection(key) ? 1 : 3; parts > 0; --parts) {
        key = key.substr(0, key.rfind(':'));
    }
    return std::string(key);
}

v1::Request pair_fence(const std::string& name, bool second, std::string data) {
    v1::Request request;
    auto& fence = *request.mutable_enter_fence();
    fence.set_name("rdv/run/exchange/" + printable(name));
    fence.set_size(2);
    fence.set_queue(true);
    auto& entry = *fence.add_entries();
    entry.set_rank(second ? 1 : 0);
    entry.set_data(std::move(data));
    return request;
}

} // namespace

void Exchanges::hold(Rank rank, const std::string& key, const PmixValue& value) {
    held_.emplace(rank, std::pair(key, value));
}

bool Exchanges::complete(Rank rank, const std::string& wanted_key, const PmixHost::OnValue& done) {
    const auto [first, last] = held_.equal_range(rank);
    const auto match = std::find_if(first, last, [&](const auto& held) {
        return held.second.first != wanted_key && port_of(held.second.first) == port_of(wanted_key);
    });
    if (match == last) {
        return false;
    }
    Meeting meeting{match->second.first, wanted_key, {}, done};
    meeting.offer.set_lease(session_.id());
    meeting.offer.set_value(match->second.second.bytes);
    meeting.offer.set_is_text(match->second.second.is_text);
    held_.erase(match);
    meet(std::move(meeting));
    return true;
}

void Exchanges::meet(Meeting meeting) {
    const bool second = meeting.wanted_key < meeting.own_key;
    const bool opens = opens_connection(meeting.own_key);
    meeting.offer.set_token(random_id());
    auto request = pair_fence(std::min(meeting.own_key, meeting.wanted_key), second, meeting.offer.SerializeAsString());
    if (opens) {
        request.set_timeout_ms(timeout_ms_);
    } else if (const auto partner = partners_.find(port_of(meeting.own_key)); partner != partners_.end()) {
        request.add_depends_on(partner->second);
    }
    session_.send(std::move(request), [this, meeting, second, opens](const v1::Reply& reply) {
        wire::Offer answer;
        if (reply.fence().data_size() != 2 || !answer.ParseFromString(reply.fence().data(second ? 0 : 1))) {
            tell_user(fmt::format("no connection on port {}: {}", in_quotes(port_of(meeting.own_key)),
                                  reply.error().message()));
            // Open MPI overlooks an error in the later steps, and would repeat them for ever. Its own value ends them.
            meeting.done(opens ? std::nullopt
                               : std::optional(PmixValue{meeting.offer.value(), meeting.offer.is_text()}));
        } else if (opens) {
            confirm(meeting, answer);
        } else {
            meeting.done(PmixValue{answer.value(), answer.is_text()});
        }
    });
}

/// The partner may have died while it waited, a moment before its lease ran out. Then the next one is met.
void Exchanges::confirm(const Meeting& meeting, const wire::Offer& answer) {
    auto request = pair_fence(fmt::format("{:016x}", meeting.offer.token() ^ answer.token()),
                              meeting.wanted_key < meeting.own_key, {});
    request.add_depends_on(answer.lease());
    session_.send(std::move(request), [this, meeting, answer](const v1::Reply& reply) {
        if (reply.has_error()) {
            meet(meeting);
            return;
        }
        partners_[port_of(meeting.own_key)] = answer.lease();
        meeting.done(PmixValue{answer.value(), answer.is_text()});
    });
}

} // namespace rdv::launch
