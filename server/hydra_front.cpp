#include "server/hydra_front.h"

#include <spdlog/spdlog.h>

#include "support/text.h"

namespace rdv::server {
namespace {

constexpr std::string_view hydra_prefix = "rdv/hydra/";
constexpr std::size_t most_names = 4096;
constexpr std::size_t most_callers = 256;
constexpr std::chrono::seconds time_per_caller{30};

} // namespace

HydraFront::HydraFront(EventLoop& loop, Hub& hub, Descriptor listener)
    : loop_(loop), hub_(hub),
      acceptor_(loop, std::move(listener), [this](Descriptor socket) { accept(std::move(socket)); }) {}

void HydraFront::accept(Descriptor socket) {
    // A real caller sends at once, so the oldest is the one that has stalled.
    if (callers_.size() >= most_callers) {
        callers_.erase(callers_.begin());
    }
    const auto id = ++last_id_;
    auto& caller = callers_.try_emplace(id, loop_, std::move(socket)).first->second;
    const auto drop = [this, id] { callers_.erase(id); };
    caller.deadline.start(time_per_caller, drop);
    caller.channel.read([this, id](std::string_view bytes) { receive(id, bytes); }, drop);
}

void HydraFront::receive(std::uint64_t id, std::string_view bytes) {
    auto& caller = callers_.at(id);
    try {
        if (const auto request = parse_hydra_request(caller.bytes.append(bytes))) {
            caller.channel.pause_reading();
            serve(id, *request);
        }
    } catch (const std::runtime_error& error) {
        spdlog::warn("dropped a hydra client: {}", error.what());
        callers_.erase(id);
    }
}

void HydraFront::serve(std::uint64_t id, const HydraRequest& asked) {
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
        answer(id, "FAILURE");
        return;
    }
    v1::Client client;
    client.set_host("an unknown host");
    client.set_program("mpiexec -nameserver");
    hub_.call(client, std::move(request), [this, id, verb = asked.verb](const v1::Reply& reply) {
        answer(id, verb == HydraRequest::Verb::lookup ? reply.value() : reply.has_error() ? "FAILURE" : "SUCCESS");
    });
}

void HydraFront::answer(std::uint64_t id, std::string_view text) {
    if (const auto caller = callers_.find(id); caller != callers_.end()) {
        caller->second.channel.write(hydra_answer(text), [this, id] { callers_.erase(id); });
    }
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
