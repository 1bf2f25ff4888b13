// MPI_Publish_name, MPI_Lookup_name and MPI_Unpublish_name as calls to the server.
// A service is the name of the same spelling, and its port is that name's value.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "transport/client.h"

namespace rdv::launch {

/// Gets the port, or an empty string if the call has none to return; nothing if it failed.
using OnService = std::function<void(const std::optional<std::string>&)>;

// These tell the user why a call failed, unless the name was just not found.
void publish_service(Lease& session, const std::string& name, const std::string& port, bool persistent, OnService done);
void lookup_service(Lease& session, const std::string& name, bool wait, OnService done);
void unpublish_service(Lease& session, const std::string& name, OnService done);

} // namespace rdv::launch
