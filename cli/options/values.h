// Turns the text that was typed for an option into a value. All of these throw UsageError, which names the option.
#pragma once

#include <chrono>

#include "cli/options/arguments.h"
#include "support/range_list.h"

namespace rdv::cli {

struct Value {
    /// The option or the argument, for messages.
    std::string name;
    std::string text;
    /// A few of mpirun's options take two words.
    std::optional<std::string> second_text;

    [[noreturn]] void refuse(std::string_view expected) const;

    [[nodiscard]] std::uint32_t number(std::uint32_t least, std::uint32_t most) const;
    [[nodiscard]] std::uint64_t milliseconds() const;
    /// Refuses a bare number, which is seconds everywhere else in rdv, and minutes for most schedulers.
    [[nodiscard]] std::uint64_t milliseconds_with_unit() const;
    /// Takes USR1, SIGUSR1 or 10.
    [[nodiscard]] int signal() const;
    [[nodiscard]] RangeList ranks() const;
    /// `expected` says what the text stands for, such as "a path".
    [[nodiscard]] const std::string& not_empty(std::string_view expected) const;
    [[nodiscard]] const std::string& one_of(const Words& choices) const;
    [[nodiscard]] JobCount jobs() const;
    /// "share", "core", "numa" or "none". It takes mpirun's units too.
    [[nodiscard]] std::string binding_unit() const;
};

void read_stdin(const Value& value, launch::wire::StepOptions& step);
void read_restart_causes(const Value& value, v1::Policy& policy);
void read_stretch(const Value& value, v1::Policy& policy);
void read_warning(const Value& value, v1::Policy& policy);
void read_mapping(const Value& value, LaunchArguments& arguments);
/// A host that comes without a number has no limit.
void read_hosts(const Value& value, batch::HostList& hosts);
/// A line without a number stands for one rank, as in what `rdv hosts` prints.
void read_host_file(const Value& value, batch::HostList& hosts);
/// Takes NAME=VALUE in one word, NAME VALUE in two, or a NAME to pass on.
void read_variable(const Value& value, VariableChoice& choice);
/// Takes names with commas between them.
void read_variable_names(const Value& value, VariableChoice& choice);
void read_mca_setting(const Value& value, const std::string& prefix, VariableChoice& choice);

} // namespace rdv::cli
