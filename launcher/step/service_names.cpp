#include "launcher/step/service_names.h"

#include "ompi/job_ids.h"
#include "ompi/service_name.h"

namespace rdv::launch {
namespace {

using RequestForName = std::function<v1::Request(const std::string& name)>;

ompi::ServiceName name_of(const StepLink& link, const Service& service) {
    const bool is_scoped = !service.scope.empty();
    return {service.name, is_scoped ? service.scope : ompi::namespace_of(link.id()), is_scoped};
}

/// For a name that no rank may use, it answers the call with an error and returns nothing.
std::optional<ompi::ServiceName> checked_service(const StepLink& link, const Service& service, const OnReply& done) {
    try {
        return name_of(link, service);
    } catch (const std::invalid_argument& error) {
        tell_user(error.what());
        v1::Reply refusal;
        refusal.mutable_error()->set_code(v1::Error::INVALID);
        done(refusal);
        return std::nullopt;
    }
}

void call_on_first_found(Lease& lease, const std::vector<std::string>& names, const RequestForName& request,
                         const OnReply& done) {
    lease.send(request(names.front()), [&lease, names, request, done](const v1::Reply& reply) {
        const bool is_absent = reply.error().code() == v1::Error::NOT_FOUND;
        if (is_absent && names.size() > 1) {
            call_on_first_found(lease, {names.begin() + 1, names.end()}, request, done);
            return;
        }
        if (reply.has_error() && !is_absent) {
            tell_user(reply.error().message());
        }
        done(reply);
    });
}

} // namespace

void publish_service(StepLink& link, const Service& service, const ServiceValue& value, const OnReply& done) {
    if (const auto checked = checked_service(link, service, done)) {
        const auto publish = [value, lasts = value.persistent && checked->may_persist()](const std::string& name) {
            v1::Request request;
            request.mutable_publish()->set_name(name);
            request.mutable_publish()->set_value(value.value);
            request.mutable_publish()->set_attributes(value.attributes);
            request.mutable_publish()->set_persistent(lasts);
            return request;
        };
        call_on_first_found(link.lease(), {checked->to_publish()}, publish, done);
    }
}

void lookup_service(StepLink& link, const Service& service, bool take, const OnReply& done) {
    const auto look_up = [take](const std::string& name) {
        v1::Request request;
        request.mutable_lookup()->set_name(name);
        request.mutable_lookup()->set_take(take);
        return request;
    };
    if (const auto checked = checked_service(link, service, done)) {
        call_on_first_found(link.lease(), checked->candidates(), look_up, done);
    }
}

Call await_service(StepLink& link, const Service& service, std::uint64_t timeout_ms, OnReply done) {
    v1::Request request;
    request.set_timeout_ms(timeout_ms);
    request.mutable_lookup()->set_name(name_of(link, service).to_publish());
    request.mutable_lookup()->set_wait(true);
    return link.lease().call(std::move(request), std::move(done));
}

void unpublish_service(StepLink& link, const Service& service, const OnReply& done) {
    const auto unpublish = [](const std::string& name) {
        v1::Request request;
        request.mutable_unpublish()->set_name(name);
        return request;
    };
    if (const auto checked = checked_service(link, service, done)) {
        call_on_first_found(link.lease(), checked->candidates(), unpublish, done);
    }
}

} // namespace rdv::launch
