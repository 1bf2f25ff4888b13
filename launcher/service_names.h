// MPI_Publish_name, MPI_Lookup_name and MPI_Unpublish_name as calls to the server, for PMI and PMIx alike.
#pragma once

#include "launcher/step_link.h"

namespace rdv::launch {

/// As a rank has given it: see ompi/service_name.h.
struct Service {
    std::string name;
    bool job_only = false;
};

// These tell the user why a call failed, unless the name was just not found.
void publish_service(StepLink& link, const Service& service, const std::string& port, bool persistent,
                     const OnReply& done);
void lookup_service(StepLink& link, const Service& service, bool wait, const OnReply& done);
void unpublish_service(StepLink& link, const Service& service, const OnReply& done);

} // namespace rdv::launch
