#include "launcher/pmix/pmix_service.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "launcher/step/subset_fence.h"
#include "process/process.pb.h"
#include "proto/steps.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

wire::WorldTable table_of(const v1::StepStatus& step) {
    wire::WorldTable table;
    table.set_nspace(ompi::namespace_of(step.id()));
    for (const auto& part : step.parts()) {
        for (int rank = 0; std::cmp_less(rank, part.rank_count()); ++rank) {
            auto& process = *table.add_processes();
            process.set_host(part.host());
            process.set_has_ended(part.done_ms() != 0);
            if (rank < part.ranks_size()) {
                process.set_pid(part.ranks(rank).pid());
                process.set_program(part.ranks(rank).program());
            }
        }
    }
    return table;
}

} // namespace

PmixService::PmixService(StepLink& link, Ranks& ranks, PmixServer& server, Setting setting, Spawner& spawner,
                         Tolerance& tolerance)
    : link_(link), ranks_(ranks), setting_(std::move(setting)), tolerance_(tolerance),
      worlds_(link, server, [&tolerance](const v1::StepStatus& status) { tolerance.status_changed(status); }),
      endpoints_(link, setting_.exchange,
                 [&link, &server](Rank rank, auto done) { server.export_endpoints(link.id(), rank, std::move(done)); }),
      spawns_(spawner), names_(link, worlds_, endpoints_, spawns_, setting_.timeout_ms) {
    server.serve(*this);
}

void PmixService::connected(Rank rank) {
    ranks_.initialized(rank - link_.first_rank());
    if (const auto parent = link_.world().parent;
        parent != 0 && tolerance_.is_for_ranks() && rank == link_.first_rank()) {
        worlds_.learn({parent}, [this](bool is_known) {
            if (!is_known) {
                tolerance_.give_up_parent();
            }
        });
    }
    endpoints_.watch_for_announcement();
}

void PmixService::finalized(Rank rank) {
    names_.finalized(rank);
    endpoints_.rank_finalized();
    ranks_.finalized(rank - link_.first_rank());
}

void PmixService::aborted(Rank rank, int status, const std::string& message) {
    ranks_.aborted(rank - link_.first_rank(), status, message);
}

void PmixService::refused(std::optional<Rank> rank, const std::string& what) {
    ranks_.refused(rank ? *rank - link_.first_rank() : 0, what);
}

void PmixService::fence(const std::vector<PmixProcess>& participants, const std::string& data, OnData done) {
    if (participants.size() == 1 &&
        participants[0] == PmixProcess{ompi::namespace_of(link_.id()), PmixProcess::whole_job}) {
        tolerance_.check_mpi([this, data, done] {
            endpoints_.fence(data, [this, done](std::optional<std::string> result) {
                tolerance_.world_has_met();
                done(std::move(result));
            });
        });
        return;
    }
    // Open MPI includes another world in a fence only to disconnect from it.
    meet_for_connection(participants, data, [this, participants, done](std::optional<std::string> result) {
        if (result) {
            tolerance_.has_disconnected(participants);
        }
        done(std::move(result));
    });
}

void PmixService::meet_for_connection(const std::vector<PmixProcess>& participants, const std::string& data,
                                      const OnData& done) {
    meet({"run/among", "cannot connect to or disconnect from another group", participants, data}, done);
}

/// Open MPI 4's MPI_Comm_disconnect waits only among the worlds of one mpirun. Programs rely on that, and call it on
/// one side alone.
void PmixService::disconnect_open_mpi_4(const std::vector<PmixProcess>& participants, OnData done) {
    std::set<std::uint64_t> steps;
    for (const auto& process : participants) {
        steps.insert(ompi::step_of_namespace(process.job).value_or(0));
    }
    worlds_.learn({steps.begin(), steps.end()}, [this, steps, participants, done](bool all_known) {
        const auto is_of_family = [this](std::uint64_t step) { return worlds_.at(step).root == link_.world().root; };
        const bool waits = all_known && std::ranges::all_of(steps, is_of_family);
        waits ? fence(participants, {}, done) : done("");
    });
}

void PmixService::spawn(Rank rank, const std::string& request, OnData done) {
    spawns_.spawn(rank, request, [this, done](const std::optional<std::string>& children) {
        // The library hands the parent what it knows of the children with its answer.
        const auto step = ompi::step_of_namespace(children.value_or(""));
        step ? worlds_.learn({*step}, [done, children](bool /*known*/) { done(children); }) : done(children);
    });
}

void PmixService::group(const std::string& name, const std::vector<PmixProcess>& members, const std::string& data,
                        OnData done) {
    // The context id is random, because a counter would cost a further call to the server. With 63 bits, a clash is too
    // unlikely to matter.
    wire::GroupShare drawn;
    drawn.add_context_ids((random_id() >> 1U) | 1U);
    meet({"run/group/" + fingerprint(name), "cannot make a communicator from a group", members,
          drawn.SerializeAsString() + data},
         done);
}

void PmixService::meet(const Meeting& meeting, const OnData& answer) {
    const auto done = tolerance_.unless_one_is_lost(meeting.participants, answer);
    if (!done) {
        return;
    }
    std::set<std::uint64_t> steps;
    for (const auto& process : meeting.participants) {
        const auto id = ompi::step_of_namespace(process.job);
        if (!id) {
            refused(std::nullopt, "a connection to a job that rdv run did not start");
            done(std::nullopt);
            return;
        }
        steps.insert(*id);
    }
    worlds_.learn({steps.begin(), steps.end()}, [this, meeting, done](bool all_known) {
        if (all_known) {
            enter_fence(meeting, done);
        } else {
            tell_user("a group that this one connects to has ended");
            done(std::nullopt);
        }
    });
}

/// A fence among the launchers of the participants, named after the participants.
void PmixService::enter_fence(const Meeting& meeting, const OnData& done) {
    const auto world_named = [this](const std::string& job) -> const World& {
        return worlds_.at(ompi::step_of_namespace(job).value_or(0));
    };
    const ompi::Participants participants(meeting.participants,
                                          [&](const std::string& job) { return world_named(job).layout.size(); });
    std::vector<std::uint64_t> leases;
    for (const auto& [job, rank] : participants.all()) {
        if (const auto& world = world_named(job); rank < world.layout.size()) {
            leases.push_back(lease_of_part(world.step_id, world.layout.part_of(rank)));
        }
    }
    leases.erase(std::unique(leases.begin(), leases.end()), leases.end());

    enter_subset_fence(link_.lease(), participants.fence_name(meeting.purpose), leases, meeting.data,
                       [done, trouble = meeting.trouble](const v1::Reply& reply) {
                           if (reply.has_error()) {
                               tell_user(trouble + ": " + reply.error().message());
                           }
                           done(reply.has_error() ? std::nullopt
                                                  : std::optional(fmt::to_string(fmt::join(reply.fence().data(), ""))));
                       });
}

void PmixService::connect(const std::vector<PmixProcess>& participants, OnDone done) {
    meet_for_connection(participants, {}, [this, participants, done](const std::optional<std::string>& result) {
        result ? tolerance_.has_connected(participants) : tolerance_.has_failed_to_connect(participants);
        done(result.has_value());
    });
}

void PmixService::disconnect(const std::vector<PmixProcess>& participants, OnDone done) {
    fence(participants, {}, [done](const std::optional<std::string>& result) { done(result.has_value()); });
}

void PmixService::fetch(const PmixProcess& process, OnData done) {
    const auto id = ompi::step_of_namespace(process.job);
    if (!id) {
        done(std::nullopt);
        return;
    }
    endpoints_.announce();
    worlds_.learn({*id}, [this, id = *id, rank = process.rank, done](bool known) {
        if (known && rank != PmixProcess::whole_job) {
            endpoints_.fetch(worlds_.at(id), rank, done);
        } else {
            // The library was given the facts about the whole world when that was registered, so there is nothing to
            // add.
            done(known ? std::optional<std::string>("") : std::nullopt);
        }
    });
}

void PmixService::query(bool needs_worlds, OnAnswer done) {
    wire::PmixOrder::Answer facts;
    facts.set_succeeded(true);
    facts.set_deadline_ms(setting_.deadline_ms);
    if (!needs_worlds) {
        done(facts);
        return;
    }
    v1::Request request;
    request.mutable_get_status()->set_group(setting_.group);
    link_.lease().send(std::move(request), [facts, done](const v1::Reply& reply) mutable {
        facts.set_succeeded(!reply.has_error());
        for (const auto& group : reply.status().groups()) {
            for (const auto& step : group.steps()) {
                if (step.state() == v1::StepStatus::RUNNING || step.state() == v1::StepStatus::ENDING) {
                    *facts.add_worlds() = table_of(step);
                }
            }
        }
        done(facts);
    });
}

} // namespace rdv::launch
