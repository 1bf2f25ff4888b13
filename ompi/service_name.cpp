#include "ompi/service_name.h"

#include <stdexcept>

#include "proto/limits.h"
#include "proto/reserved_names.h"

namespace rdv::ompi {

ServiceName::ServiceName(const std::string& name, const std::string& job, bool job_only) : job_only_(job_only) {
    if (name.empty()) {
        throw std::invalid_argument("the service name is empty");
    }
    if (!is_utf8(name)) {
        throw std::invalid_argument("the service name " + in_quotes(name) + " is not UTF-8");
    }
    if (is_reserved(name)) {
        throw std::invalid_argument(why_reserved(name));
    }
    auto own = "rdv/private/" + job + "/" + name;
    if (own.size() > limits::name_bytes) {
        throw std::invalid_argument("the service name has " + counted(name.size(), "byte") + ", and the limit is " +
                                    std::to_string(limits::name_bytes - (own.size() - name.size())));
    }
    if (!job_only) {
        candidates_.push_back(name);
    }
    candidates_.push_back(std::move(own));
}

} // namespace rdv::ompi
