#include "server/core/names/names.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::core {
namespace {

std::string name_key(const std::string& name) {
    return "name/" + name;
}

Refusal not_found(const std::string& name) {
    return {v1::Error::NOT_FOUND, fmt::format("name {} is not published", in_quotes(name))};
}

} // namespace

void Names::publish(const v1::Request& request) {
    const auto& publish = request.publish();
    const auto& name = publish.name();
    const auto held = names_.find(name);
    if (held == names_.end()) {
        check_limit("the number of names", names_.size() + 1, limits::names);
    } else if (!publish.replace()) {
        const auto age = context_.now() - Time(Duration(held->second.published_ms));
        throw Refusal(v1::Error::EXISTS,
                      fmt::format("name {} is held by {}, who published it {} ago; unpublish it or ask to replace it",
                                  in_quotes(name), describe(held->second.publisher), format_duration(age)));
    }

    stored::Name stored;
    stored.set_name(name);
    stored.set_value(publish.value());
    stored.set_attributes(publish.attributes());
    stored.set_owner(publish.persistent() ? 0 : request.lease());
    *stored.mutable_publisher() = leases_.client(request.lease());
    stored.set_published_ms(to_ms(context_.now()));
    stored.set_call(request.id());
    add(stored, "published");
    calls_.answer_once(id_of(request), success_body(), Delivery::Kind::acknowledgement);
    serve_waiters(name);
}

void Names::add(const stored::Name& name, std::string_view verb) {
    insert(name, context_.journal.open_batch());
    stored::Record record;
    *record.mutable_name() = name;
    context_.journal.put(name_key(name.name()), record);
    history_.record(v1::Event::NAME_PUBLISHED, name.name(),
                    fmt::format("name {} was {} by {}", in_quotes(name.name()), verb, describe(name.publisher())));
}

void Names::lookup(const v1::Request& request) {
    const auto& lookup = request.lookup();
    const auto& name = lookup.name();
    const auto call = id_of(request);
    if (const auto found = names_.find(name); found != names_.end()) {
        if (lookup.take()) {
            take(name, call);
        } else {
            const bool is_stored = context_.journal.is_stored(found->second.batch);
            calls_.answer(call, found->second.reply,
                          is_stored ? Delivery::Kind::immediate : Delivery::Kind::after_store);
        }
        return;
    }
    if (!lookup.wait()) {
        throw not_found(name);
    }
    context_.budget.check_room(request.ByteSizeLong());
    const auto queue = lookup.take() ? &Waiters::takers : &Waiters::readers;
    const std::pair place{calls_.made_at(request), call};
    (waiters_[name].*queue).insert(place);
    calls_.park(request, {.describe = [name](bool) { return fmt::format("name {} to be published", in_quotes(name)); },
                          .withdraw =
                              [this, name, queue, place](auto, const auto&) {
                                  (waiters_.at(name).*queue).erase(place);
                                  drop_if_idle(name);
                              },
                          .resumed = [this, name] { serve_waiters(name); }});
}

void Names::unpublish(const v1::Request& request) {
    const auto& name = request.unpublish().name();
    if (!names_.contains(name)) {
        throw not_found(name);
    }
    remove(name, "was unpublished by " + describe(leases_.client(request.lease())));
    calls_.answer_once(id_of(request), success_body(), Delivery::Kind::acknowledgement);
}

void Names::lease_opened(LeaseId lease, const v1::OpenLease& open) {
    const std::set<std::uint64_t> repeated(open.open_calls().begin(), open.open_calls().end());
    for (auto& name : lapsed_.take(lease)) {
        // The client never got the reply to this Publish and is about to repeat it, which publishes the name.
        if (repeated.contains(name.call())) {
            continue;
        }
        if (const auto held = names_.find(name.name()); held != names_.end()) {
            v1::Reply message;
            message.set_progress(
                fmt::format("name {} went while this process was out of contact with the server, and {} holds it now",
                            in_quotes(name.name()), describe(held->second.publisher)));
            context_.effects.deliveries.push_back(
                {leases_.stream_of(lease), {lease, 0}, to_body(message), Delivery::Kind::after_store});
            continue;
        }
        name.clear_lapsed_ms();
        add(name, "published again");
        serve_waiters(name.name());
    }
}

void Names::lease_ended(LeaseId lease, const std::string& how) {
    for (auto next = owned_.lower_bound({lease, ""}); next != owned_.end() && next->first == lease;
         next = owned_.lower_bound({lease, ""})) {
        const auto name = next->second;
        const auto& held = names_.at(name);
        if (v1::Reply reply; !leases_.ended_in_contact(lease) && reply.ParseFromString(*held.reply)) {
            stored::Name lapsed;
            lapsed.set_name(name);
            lapsed.set_value(reply.value());
            lapsed.set_attributes(reply.attributes());
            lapsed.set_owner(lease);
            *lapsed.mutable_publisher() = held.publisher;
            lapsed.set_published_ms(held.published_ms);
            lapsed.set_call(held.call);
            lapsed_.add(std::move(lapsed));
        }
        remove(name, fmt::format("went because {} {}", describe(held.publisher), how));
    }
}

void Names::serve_waiters(const std::string& name) {
    const auto waiters = waiters_.find(name);
    const auto found = names_.find(name);
    if (waiters == waiters_.end() || found == names_.end()) {
        return;
    }
    for (const auto& [since, call] : std::exchange(waiters->second.readers, {})) {
        calls_.answer(call, found->second.reply);
    }
    // A taker whose stream has broken is probably dead, and the value would be lost with it.
    auto& takers = waiters->second.takers;
    const auto taker =
        std::ranges::find_if(takers, [&](const auto& place) { return leases_.stream_of(place.second.lease) != 0; });
    if (taker != takers.end()) {
        take(name, takers.extract(taker).value().second);
    }
    drop_if_idle(name);
}

void Names::drop_if_idle(const std::string& name) {
    if (const auto& waiters = waiters_.at(name); waiters.readers.empty() && waiters.takers.empty()) {
        waiters_.erase(name);
    }
}

void Names::take(const std::string& name, CallId call) {
    calls_.answer_once(call, names_.at(name).reply, Delivery::Kind::acknowledgement);
    remove(name, "was taken by " + describe(leases_.client(call.lease)));
}

void Names::insert(const stored::Name& record, std::uint64_t batch) {
    forget(record.name());
    v1::Reply reply;
    reply.set_value(record.value());
    reply.set_attributes(record.attributes());
    reply.set_publisher(record.owner());
    names_.emplace(record.name(),
                   Name{to_body(reply), record.value().size(), record.owner(), record.publisher(),
                        record.published_ms(), batch, record.call(), context_.budget.charge(record.ByteSizeLong())});
    if (record.owner() != 0) {
        owned_.emplace(record.owner(), record.name());
    }
}

void Names::forget(const std::string& name) {
    if (const auto found = names_.find(name); found != names_.end()) {
        owned_.erase({found->second.owner, name});
        names_.erase(found);
    }
}

void Names::remove(const std::string& name, const std::string& why) {
    forget(name);
    context_.journal.erase(name_key(name));
    history_.record(v1::Event::NAME_REMOVED, name, fmt::format("name {} {}", in_quotes(name), why));
}

void Names::restore(const stored::Name& record) {
    if (record.lapsed_ms() != 0) {
        lapsed_.restore(record);
        return;
    }
    insert(record, 0);
    if (record.owner() != 0) {
        leases_.expect(record.owner());
    }
}

void Names::report(v1::Status& status) const {
    for (const auto& [key, name] : names_) {
        auto& entry = *status.add_names();
        entry.set_name(key);
        entry.set_value_bytes(name.value_bytes);
        entry.set_persistent(name.owner == 0);
        *entry.mutable_publisher() = name.publisher;
        entry.set_published_ms(name.published_ms);
    }
    std::sort(status.mutable_names()->pointer_begin(), status.mutable_names()->pointer_end(),
              [](const auto* left, const auto* right) { return left->name() < right->name(); });
}

} // namespace rdv::core
