// MPI_Publish_name, MPI_Lookup_name and MPI_Unpublish_name as calls to the server, for PMI and PMIx alike.
#pragma once

#include "launcher/step/step_link.h"

namespace rdv::launch {

/// As a rank has given it: see ompi/service_name.h.
struct Service {
    std::string name;
    /// Not empty: only those find it who look in the same scope. A world's namespace is the scope of its own names.
    std::string scope{};

    auto operator<=>(const Service&) const = default;
};

struct ServiceValue {
    std::string value;
    std::string attributes{};
    bool persistent = false;
};

// These tell the user why a call failed, unless the name was just not found.
void publish_service(StepLink& link, const Service& service, const ServiceValue& value, const OnReply& done);
void lookup_service(StepLink& link, const Service& service, bool take, const OnReply& done);
void unpublish_service(StepLink& link, const Service& service, const OnReply& done);

/// Waits until the service is published, or `timeout_ms` have passed, unless that is 0.
/// Its name must be one that a lookup has accepted.
[[nodiscard]] Call await_service(StepLink& link, const Service& service, std::uint64_t timeout_ms, OnReply done);

} // namespace rdv::launch
