// rdv-server's command line.
#pragma once

#include "proto/uri.h"
#include "server/core/effects.h"
#include "server/network.h"
#include "server/store/etcd/settings.h"
#include "support/command_line.h"

namespace rdv::server {

struct Options {
    /// The URI goes to this descriptor, or else to `uri_file`.
    std::optional<int> uri_descriptor;
    std::string uri_file;
    /// Empty: none.
    std::string state;
    /// Set if `state` is in etcd.
    std::optional<etcd::Settings> etcd;
    std::optional<std::string> secret_file;
    bool tls = false;

    /// An empty host is every interface.
    Address listen;
    /// Where to look for a free port, unless `listen` has one.
    std::optional<PortRange> ports;
    std::vector<Address> advertise;
    std::vector<std::string> interfaces;
    std::optional<Address> hydra_listen;
    std::optional<Address> http;

    core::Settings settings;
    std::optional<core::Duration> idle_exit;
    bool autostart = false;
    bool revive = false;
    bool daemonize = false;
    bool debug = false;
    /// Empty: stderr.
    std::string log_file;
};

/// Declares the flags, and makes `serve` the command's action.
void define_command(CommandLine& command, std::function<int(const Options&)> serve);

} // namespace rdv::server
