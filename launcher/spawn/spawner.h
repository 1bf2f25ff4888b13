// The parent's side of MPI_Comm_spawn: orders a step for a rank, and waits until that is ready or has failed.
#pragma once

#include "launch.pb.h"
#include "launcher/step/step_link.h"
#include "launcher/step/step_spec.h"

namespace rdv::launch {

class Spawner {
public:
    /// Gets the new step's id. Nothing if it could not start, which the user has been told.
    using OnSpawned = std::function<void(std::optional<std::uint64_t>)>;

    /// What the children inherit. Ranks count within the world.
    struct Parent {
        std::string group;
        const v1::Plan& plan;
        const StepSpec& spec;
        /// What the first job has given all jobs.
        Variables exported;
        /// The environment that a rank was started with.
        std::function<Variables(Rank)> environment;
        std::function<void(std::string_view)> tell;
    };

    Spawner(StepLink& link, Parent parent) : link_(link), parent_(std::move(parent)) {}

    /// `rank` counts within the world.
    void spawn(Rank rank, const wire::SpawnRequest& request, const OnSpawned& done);

private:
    [[nodiscard]] v1::Order order_for(Rank rank, const wire::SpawnRequest& request) const;
    void await(v1::Request request, const std::string& what, const OnSpawned& done);

    StepLink& link_;
    Parent parent_;
};

} // namespace rdv::launch
