#include "ompi/participants.h"

#include <algorithm>
#include <set>

#include "support/fields.h"
#include "support/text.h"

namespace rdv::ompi {

Participants::Participants(const std::vector<ProcessName>& listed, const JobSize& size_of) {
    std::set<ProcessName> all;
    for (const auto& process : std::set(listed.begin(), listed.end())) {
        if (process.rank != ProcessName::whole_job) {
            all.insert(process);
            continue;
        }
        for (std::uint32_t rank = 0, size = size_of(process.job); rank < size; ++rank) {
            all.insert({process.job, rank});
        }
    }
    all_.assign(all.begin(), all.end());
}

std::uint32_t Participants::index_of(const ProcessName& process) const {
    return static_cast<std::uint32_t>(std::ranges::lower_bound(all_, process) - all_.begin());
}

std::string Participants::fence_name(std::string_view purpose) const {
    FieldWriter fields;
    for (const auto& process : all_) {
        fields.text(process.job).number(process.rank);
    }
    return "rdv/" + std::string(purpose) + "/" + fingerprint(fields.bytes());
}

} // namespace rdv::ompi
