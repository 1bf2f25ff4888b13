// Failures are exceptions inside the library, and become statuses at its C boundary.
#pragma once

#include <stdexcept>
#include <string>

#include <rdv/rdv.h>

namespace rdv::client {

class Error : public std::runtime_error {
public:
    Error(rdv_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
    [[nodiscard]] rdv_status status() const { return status_; }

private:
    rdv_status status_;
};

/// The exception that is being handled, whatever its type.
[[nodiscard]] Error current_error();

/// Makes the exception that is being handled this thread's rdv_last_error.
rdv_status remember_current_error() noexcept;

template <typename Action> rdv_status guarded(const Action& action) noexcept {
    try {
        action();
        return RDV_OK;
    } catch (...) {
        return remember_current_error();
    }
}

/// RDV_INVALID if the argument called `name` is null.
template <typename T> T& required(T* pointer, const char* name) {
    if (pointer == nullptr) {
        throw Error(RDV_INVALID, std::string("the argument `") + name + "` is NULL");
    }
    return *pointer;
}

} // namespace rdv::client
