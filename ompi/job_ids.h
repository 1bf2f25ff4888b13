// Open MPI makes a 32-bit job id of each PMIx namespace. It takes two namespaces with one id for the same job, and
// then hangs or computes wrongly. So rdv chooses the namespaces, and checks the ids of jobs that meet.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rdv::ompi {

enum class Version { v4, v5_or_later };

[[nodiscard]] std::uint32_t job_id(std::string_view nspace, Version version);

/// The job ids of all namespaces that some ranks have met. Open MPI never forgets one.
class JobIds {
public:
    /// False if another namespace has the same id, in any version.
    [[nodiscard]] bool add(const std::string& nspace);

private:
    std::map<std::pair<Version, std::uint32_t>, std::string> namespaces_;
};

// ---- Under the bridge, each job picks a random namespace.

/// About 29 bits of `random` go into the job id.
[[nodiscard]] std::string random_namespace(std::uint32_t random, Version version);
/// Whether `nspace` has the form of random_namespace(), which those of launchers and their daemons never have.
[[nodiscard]] bool is_random_namespace(std::string_view nspace, Version version);

// ---- Under rdv's launcher, a world is named after its step.

/// "rdv-" and the id in hexadecimal.
[[nodiscard]] std::string world_name(std::uint64_t step_id);
/// The world's name, "@" and a number.
[[nodiscard]] std::string namespace_of(std::uint64_t step_id);
/// Nothing if `nspace` is not the namespace of a step.
[[nodiscard]] std::optional<std::uint64_t> step_of_namespace(std::string_view nspace);
/// The steps whose namespaces stand anywhere in `text`.
[[nodiscard]] std::vector<std::uint64_t> steps_named_in(std::string_view text);

} // namespace rdv::ompi
