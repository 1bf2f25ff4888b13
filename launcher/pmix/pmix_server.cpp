#include "launcher/pmix/pmix_server.h"

#include "launcher/pmix/pmix_process.h"
#include "ompi/job_ids.h"
#include "process/process.pb.h"
#include "support/descriptors.h"
#include "transport/frames.h"

namespace rdv::launch {
namespace {

wire::PmixOrder order_to_add(const World& world, std::optional<std::uint32_t> own_part) {
    wire::PmixOrder order;
    auto& facts = *order.mutable_add_world();
    auto hosts = world.hosts;
    hosts.resize(world.layout.parts());
    if (own_part) {
        hosts.at(*own_part) = host_name();
        facts.set_local_peers(world.layout.rank_list(*own_part));
        facts.set_local_size(world.layout.ranks(*own_part));
    }
    facts.set_nspace(ompi::namespace_of(world.step_id));
    facts.set_size(world.layout.size());
    facts.set_universe(world.universe);
    if (world.parent != 0) {
        facts.set_parent_nspace(ompi::namespace_of(world.parent));
        facts.set_parent_rank(world.parent_rank);
    }
    facts.set_node_map(node_map(hosts, own_part, ompi::world_name(world.step_id)));
    facts.set_proc_map(world.layout.proc_map());
    for (std::uint32_t part = 0; part < world.layout.parts(); ++part) {
        facts.add_part_sizes(world.layout.ranks(part));
    }
    return order;
}

std::vector<PmixProcess> processes_in(const wire::PmixEvent& event) {
    std::vector<PmixProcess> processes;
    for (const auto& process : event.processes()) {
        processes.push_back({process.nspace(), process.has_rank() ? process.rank() : PmixProcess::whole_job});
    }
    return processes;
}

} // namespace

PmixServer::PmixServer(EventLoop& loop, Keeper& keeper, const std::filesystem::path& folder) : folder_(folder) {
    auto ends = make_socket_pair();
    ChildDescriptors far_end;
    far_end.push_back(std::move(ends[1]));
    keeper.fork(run_pmix_process, folder, far_end);
    channel_.emplace(loop, std::move(ends[0]))
        .read(
            [this](std::string_view bytes) {
                unread_ += bytes;
                for (wire::PmixEvent event; channel_ && take_frame(unread_, event);) {
                    handle(event);
                }
            },
            [this] { give_up("the process that serves PMIx has died, or could not be started"); });
}

void PmixServer::stop() {
    contact_.reset();
    channel_.reset();
}

void PmixServer::give_up(const std::string& why) {
    stop();
    if (on_trouble_) {
        on_trouble_(why);
    }
}

void PmixServer::send(wire::PmixOrder order, OnResult on_result) {
    if (on_result) {
        order.set_id(++last_id_);
        waiting_[order.id()] = std::move(on_result);
    }
    if (channel_) {
        channel_->write(to_frame(order));
    }
}

void PmixServer::add_own_world(const World& world, std::uint32_t part, bool oversubscribed,
                               const std::vector<Locality>& localities, const std::vector<AppRun>& apps,
                               std::function<void(std::vector<Variables>)> done) {
    auto order = order_to_add(world, part);
    order.mutable_add_world()->set_oversubscribed(oversubscribed);
    order.mutable_add_world()->set_first_local_rank(world.layout.first_rank(part));
    for (const auto& locality : localities) {
        order.mutable_add_world()->add_cpusets(locality.cpuset);
        order.mutable_add_world()->add_localities(locality.objects);
    }
    for (const auto& run : apps) {
        order.mutable_add_world()->add_app_ends(run.end);
        order.mutable_add_world()->add_app_numbers(run.number);
    }
    send(order);
    auto& ranks = *order.mutable_add_ranks();
    ranks.set_nspace(ompi::namespace_of(world.step_id));
    ranks.set_first(world.layout.first_rank(part));
    ranks.set_count(world.layout.ranks(part));
    send(std::move(order), [this, done = std::move(done)](const wire::PmixEvent& result) {
        contact_.emplace(folder_);
        std::vector<Variables> variables;
        for (const auto& entries : result.data()) {
            variables.push_back(parse_variables(entries));
        }
        done(std::move(variables));
    });
}

void PmixServer::add_other_world(const World& world) {
    send(order_to_add(world, std::nullopt));
}

void PmixServer::remove_other_world(std::uint64_t step_id) {
    wire::PmixOrder order;
    order.set_remove_world(ompi::namespace_of(step_id));
    send(std::move(order));
}

void PmixServer::announce_deaths(std::uint64_t step_id, const std::vector<Rank>& ranks) {
    wire::PmixOrder order;
    order.mutable_announce_deaths()->set_nspace(ompi::namespace_of(step_id));
    order.mutable_announce_deaths()->mutable_ranks()->Assign(ranks.begin(), ranks.end());
    send(std::move(order));
}

void PmixServer::export_endpoints(std::uint64_t step_id, Rank rank, std::function<void(std::string)> done) {
    wire::PmixOrder order;
    order.mutable_export_endpoints()->set_nspace(ompi::namespace_of(step_id));
    order.mutable_export_endpoints()->set_first(rank);
    send(std::move(order), [done = std::move(done)](const wire::PmixEvent& result) { done(result.data(0)); });
}

void PmixServer::handle(const wire::PmixEvent& event) {
    if (event.kind() == wire::PmixEvent::TROUBLE) {
        give_up(event.text());
    } else if (event.kind() == wire::PmixEvent::RESULT) {
        waiting_.extract(event.id()).mapped()(event);
    } else if (host_ != nullptr) {
        ask_host(event);
    }
}

void PmixServer::ask_host(const wire::PmixEvent& event) {
    const auto answer = [this, id = event.id()](const wire::PmixOrder::Answer& content) {
        wire::PmixOrder order;
        order.set_id(id);
        *order.mutable_answer() = content;
        send(std::move(order));
    };
    const auto with_data = [answer](std::optional<std::string> data) {
        wire::PmixOrder::Answer content;
        content.set_succeeded(data.has_value());
        content.set_data(std::move(data).value_or(""));
        answer(content);
    };
    const auto done = [with_data](bool succeeded) {
        with_data(succeeded ? std::optional<std::string>("") : std::nullopt);
    };
    const Rank caller = event.has_rank() ? event.rank() : PmixHost::tool;
    switch (event.kind()) {
    case wire::PmixEvent::CONNECTED:
        if (event.has_rank()) {
            host_->connected(event.rank());
        }
        return;
    case wire::PmixEvent::FINALIZED:
        if (event.has_rank()) {
            host_->finalized(event.rank());
        }
        return done(true);
    case wire::PmixEvent::ABORTED:
        return host_->aborted(event.rank(), event.number(), event.text());
    case wire::PmixEvent::FENCE:
        return event.number() != 0 ? host_->disconnect_open_mpi_4(processes_in(event), with_data)
                                   : host_->fence(processes_in(event), event.data(0), with_data);
    case wire::PmixEvent::CONNECT:
        return host_->connect(processes_in(event), done);
    case wire::PmixEvent::DISCONNECT:
        return host_->disconnect(processes_in(event), done);
    case wire::PmixEvent::SPAWN:
        return host_->spawn(event.rank(), event.data(0), with_data);
    case wire::PmixEvent::FETCH:
        return host_->fetch(processes_in(event).at(0), with_data);
    case wire::PmixEvent::GROUP:
        return host_->group(event.text(), processes_in(event), event.data(0), with_data);
    case wire::PmixEvent::PUBLISH:
        return host_->publish(caller, event.names(), done);
    case wire::PmixEvent::LOOKUP:
        return host_->lookup(caller, event.names(), answer);
    case wire::PmixEvent::UNPUBLISH:
        return host_->unpublish(caller, event.names(), done);
    case wire::PmixEvent::QUERY:
        return host_->query(event.number() != 0, answer);
    case wire::PmixEvent::LOG:
        return done(event.has_rank() && host_->log(caller, /*is_stderr=*/false, event.data(0)) &&
                    host_->log(caller, /*is_stderr=*/true, event.data(1)));
    default:
        host_->refused(event.has_rank() ? std::optional(event.rank()) : std::nullopt, event.text());
        return done(false);
    }
}

} // namespace rdv::launch
