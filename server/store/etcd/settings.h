// etcd's addresses, and the credentials for it.
#pragma once

#include "proto/uri.h"

namespace rdv::etcd {

inline constexpr std::string_view scheme = "etcd://";

struct Settings {
    std::vector<Address> endpoints;
    /// Begins and ends with a slash.
    std::string prefix;
    /// With any of these three files, the client speaks TLS.
    std::string ca_file;
    std::string certificate_file;
    std::string key_file;
    std::string user;
    std::string password_file;
};

} // namespace rdv::etcd
