// The processes of a PMIx connect or fence. Each participant lists them in its own order, with repeats, and with a
// wildcard for a whole job. Normalizing the list makes all participants name the same fence on the server.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace rdv::ompi {

struct ProcessName {
    static constexpr std::uint32_t whole_job = UINT32_MAX;

    /// Its PMIx namespace.
    std::string job;
    std::uint32_t rank = 0;

    auto operator<=>(const ProcessName&) const = default;
};

class Participants {
public:
    using JobSize = std::function<std::uint32_t(const std::string& job)>;

    /// `size_of` is asked once for each job that is listed whole.
    Participants(const std::vector<ProcessName>& listed, const JobSize& size_of);

    /// Sorted, and each once.
    [[nodiscard]] const std::vector<ProcessName>& all() const { return all_; }
    [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(all_.size()); }
    /// Its place in all(), which it must be in.
    [[nodiscard]] std::uint32_t index_of(const ProcessName& process) const;
    /// "rdv/", the purpose, and a fingerprint of the participants.
    [[nodiscard]] std::string fence_name(std::string_view purpose) const;

private:
    std::vector<ProcessName> all_;
};

} // namespace rdv::ompi
