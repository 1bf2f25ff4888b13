#include "launcher/pmix/library/values.h"

#include <stdexcept>

#include <fmt/core.h>

namespace rdv::launch::libpmix {

void check(pmix_status_t status, std::string_view what) {
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED) {
        throw std::runtime_error(fmt::format("the PMIx library cannot {}: {}", what, PMIx_Error_string(status)));
    }
}

const pmix_value_t* find(Infos infos, std::string_view key) {
    for (const auto& info : infos) {
        if (key == info.key) {
            return &info.value;
        }
    }
    return nullptr;
}

pmix_proc_t process_of(const std::string& nspace, pmix_rank_t rank) {
    pmix_proc_t process{};
    nspace.copy(process.nspace, PMIX_MAX_NSLEN);
    process.rank = rank;
    return process;
}

} // namespace rdv::launch::libpmix
