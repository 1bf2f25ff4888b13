// --bind-to, --cpus-per-rank and --report-bindings.
#pragma once

#include "launcher/placement/binding.h"
#include "support/command_line.h"

namespace rdv::cli {

class BindingOptions {
public:
    void add_to(CommandLine& command);
    /// Throws UsageError.
    [[nodiscard]] launch::Binding checked() const;
    void set_cpus_per_rank(std::int64_t cpus) { cpus_per_rank_ = cpus; }
    /// As `rdv run` takes them.
    [[nodiscard]] std::vector<std::string> words() const;

private:
    std::optional<std::string> bind_to_;
    std::optional<std::int64_t> cpus_per_rank_;
    bool report_ = false;
};

} // namespace rdv::cli
