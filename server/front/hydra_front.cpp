#include "server/front/hydra_front.h"

#include <spdlog/spdlog.h>

#include "support/text.h"

namespace rdv::server {
namespace {

constexpr std::string_view hydra_prefix = "rdv/hydra/";
constexpr std::size_t most_names = 4096;
constexpr RequestListener::Limits hydra_limits{.connections = 256, .request_timeout = std::chrono::seconds(30)};

} // namespace

HydraFront::HydraFront(EventLoop& loop, Hub& hub, Descriptor listener)
    : hub_(hub), requests_(loop, std::move(listener), hydra_limits, std::bind_front(&HydraFront::receive, this)) {}

bool HydraFront::receive(RequestListener::Id connection, const std::string& bytes) {
    try {
        const auto request = parse_hydra_request(bytes);
        if (request) {
            serve(connection, *request);
        }
        return request.has_value();
    } catch (const std::runtime_error& error) {
        spdlog::warn("dropped a hydra client: {}", error.what());
        requests_.drop(connection);
        return true;
    }
}

void HydraFront::serve(RequestListener::Id connection, const HydraRequest& asked) {
    const auto name = std::string(hydra_prefix) + printable(asked.name);
    v1::Request request;
    if (asked.verb == HydraRequest::Verb::lookup) {
        request.mutable_lookup()->set_name(name);
    } else if (asked.verb == HydraRequest::Verb::unpublish) {
        request.mutable_unpublish()->set_name(name);
    } else if (has_room_for_a_name()) {
        request.mutable_publish()->set_name(name);
        request.mutable_publish()->set_value(asked.port);
        request.mutable_publish()->set_persistent(true);
    } else {
        spdlog::warn("refused a hydra name: there are {}, which is the limit", most_names);
        requests_.answer(connection, hydra_answer("FAILURE"));
        return;
    }
    v1::Client client;
    client.set_host("an unknown host");
    client.set_program("mpiexec -nameserver");
    hub_.call(client, std::move(request), [this, connection, verb = asked.verb](const v1::Reply& reply) {
        const auto* outcome = reply.has_error() ? "FAILURE" : "SUCCESS";
        requests_.answer(connection, hydra_answer(verb == HydraRequest::Verb::lookup ? reply.value() : outcome));
    });
}

bool HydraFront::has_room_for_a_name() {
    if (room_ == 0) {
        const auto status = hub_.core().status();
        const auto used = std::ranges::count_if(status.names(),
                                                [](const auto& name) { return name.name().starts_with(hydra_prefix); });
        room_ = most_names - std::min(static_cast<std::size_t>(used), most_names);
    }
    if (room_ == 0) {
        return false;
    }
    --room_;
    return true;
}

} // namespace rdv::server
