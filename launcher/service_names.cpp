#include "launcher/service_names.h"

#include "support/text.h"

namespace rdv::launch {
namespace {

void call(Lease& session, const std::string& name, const v1::Request& request, OnService done) {
    if (!is_utf8(name)) {
        tell_user("the service name " + in_quotes(name) + " is not UTF-8");
        done(std::nullopt);
        return;
    }
    session.send(request, [done = std::move(done)](const v1::Reply& reply) {
        if (reply.has_error() && reply.error().code() != v1::Error::NOT_FOUND) {
            tell_user(reply.error().message());
        }
        done(reply.has_error() ? std::nullopt : std::optional(reply.value()));
    });
}

} // namespace

void publish_service(Lease& session, const std::string& name, const std::string& port, bool persistent,
                     OnService done) {
    v1::Request request;
    request.mutable_publish()->set_name(name);
    request.mutable_publish()->set_value(port);
    request.mutable_publish()->set_persistent(persistent);
    call(session, name, request, std::move(done));
}

void lookup_service(Lease& session, const std::string& name, bool wait, OnService done) {
    v1::Request request;
    request.mutable_lookup()->set_name(name);
    request.mutable_lookup()->set_wait(wait);
    call(session, name, request, std::move(done));
}

void unpublish_service(Lease& session, const std::string& name, OnService done) {
    v1::Request request;
    request.mutable_unpublish()->set_name(name);
    call(session, name, request, std::move(done));
}

} // namespace rdv::launch
