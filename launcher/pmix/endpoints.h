// How a part learns the endpoints of other parts' ranks: from the world's fence, or on demand from a name.
//
// A step whose fence has carried its endpoints publishes none until another step connects to it. The first of its
// launchers to hear of that publishes a name, the announcement. The others wait for it, and then publish their
// endpoints.
#pragma once

#include <map>
#include <optional>

#include "launch.pb.h"
#include "launcher/pmix/endpoint_exchange.h"
#include "launcher/step/step_link.h"

namespace rdv::launch {

class Endpoints {
public:
    /// Gets nothing for a failure.
    using OnData = std::function<void(std::optional<std::string>)>;
    /// Asks for the endpoints of one of this part's ranks.
    using Export = std::function<void(Rank, std::function<void(std::string)>)>;

    Endpoints(StepLink& link, EndpointExchange exchange, Export export_rank);

    /// From now on, this part's endpoints are published as soon as the step is announced.
    void watch_for_announcement();
    /// Lets others fetch this step's endpoints.
    void announce();

    /// A fence of the whole world. `done` gets the `data` of all parts, or only this one's if the rest are to be
    /// fetched.
    void fence(const std::string& data, const OnData& done);
    /// A rank that starts MPI again has new endpoints, which the library would not fetch. So fences carry them from now
    /// on.
    void rank_finalized() { is_on_demand_ = false; }
    /// `world` is this step's, or one that has been announced.
    void fetch(const World& world, Rank rank, const OnData& done);

private:
    struct Fetched {
        std::optional<wire::Endpoints> endpoints;
        /// Each with its rank's place in the part.
        std::vector<std::pair<Rank, OnData>> waiting;
    };
    struct Part {
        std::uint64_t step_id = 0;
        std::uint32_t index = 0;
        auto operator<=>(const Part&) const = default;
    };

    void publish(const std::string& name, const std::string& value, bool replace);
    void publish_own(const Action& then);
    void deliver(Part part);

    StepLink& link_;
    Export export_rank_;
    bool is_on_demand_;
    bool is_published_ = false;
    bool has_complained_ = false;
    bool watching_ = false;
    bool announced_ = false;
    /// The parts that are being fetched, and those of this step that have been.
    std::map<Part, Fetched> fetched_;
};

} // namespace rdv::launch
