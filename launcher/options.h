// What the user asks of `rdv run` or `rdv hold`.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "launcher/placement/binding.h"
#include "launcher/rank_options.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv::launch {

inline constexpr std::chrono::seconds default_grace{30};

struct Options {
    Options() { policy.set_grace_ms(std::chrono::milliseconds(default_grace).count()); }

    std::string uri;
    /// Bounds the waits for other jobs to come. 0: no limit.
    std::uint64_t timeout_ms = 0;
    std::string group;
    std::uint32_t jobs = 1;
    /// 0: all must come.
    std::uint32_t min_jobs = 0;
    std::uint64_t last_call_ms = 0;
    /// Without `staged_paths` and `has_script`, which follow from `stage` and `command`.
    v1::Policy policy;
    /// Until the job is ended, if that is known.
    std::optional<std::chrono::milliseconds> time_left;
    /// How long the ranks of a step may run.
    std::optional<std::chrono::milliseconds> run_limit;
    std::uint32_t ranks = 1;
    /// As in v1::Job.
    std::uint32_t shape = 0;
    std::uint32_t shape_places = 0;
    /// In a held group, for the steps that do not ask for another.
    Binding binding;
    /// Room for ranks, spawned ones included. Never less than `ranks`.
    std::uint32_t slots = 1;
    /// The program, or a held group's script if it has one.
    std::vector<std::string> command;
    std::vector<std::filesystem::path> stage;
    std::vector<std::string> collect;
    std::vector<std::string> export_patterns;
    std::filesystem::path client_library;
    /// In a held group's script, `mpirun` and `mpiexec` are not to be `rdv mpiexec`.
    bool keeps_mpirun = false;
    bool label = false;
    RankOptions rank_options;
    bool capture = false;
    bool share_devices = false;
    bool require_devices = false;
    bool torch = false;
};

} // namespace rdv::launch
