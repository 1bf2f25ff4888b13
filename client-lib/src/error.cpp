#include "client-lib/src/error.h"

#include <array>

#include "support/fields.h"
#include "support/text.h"

namespace rdv::client {
namespace {

// A plain array, so that writing it allocates nothing and exit handlers can still read it.
thread_local std::array<char, 4096> last_error{};

void remember(std::string_view message) {
    last_error[utf8_prefix(message, last_error.size() - 1).copy(last_error.data(), last_error.size())] = '\0';
}

} // namespace

Error current_error() {
    try {
        throw;
    } catch (const Error& error) {
        return error;
    } catch (const UnreadableFields& error) {
        return {RDV_MISMATCH, error.what()};
    } catch (const std::invalid_argument& error) {
        return {RDV_INVALID, error.what()};
    } catch (const std::exception& error) {
        return {RDV_SYSTEM, error.what()};
    } catch (...) {
        return {RDV_SYSTEM, "a callback threw an exception"};
    }
}

rdv_status remember_current_error() noexcept {
    try {
        const auto error = current_error();
        remember(printable(error.what()));
        return error.status();
    } catch (...) {
        remember("out of memory");
        return RDV_SYSTEM;
    }
}

} // namespace rdv::client

const char* rdv_last_error() {
    return rdv::client::last_error.data();
}

const char* rdv_status_name(int status) {
    static constexpr std::array names{"OK",          "INVALID",  "NOT_FOUND",  "EXISTS",      "TIMED_OUT",
                                      "CANCELLED",   "MISMATCH", "GROUP_FULL", "GROUP_ENDED", "GROUP_FAILED",
                                      "PEER_GONE",   "LIMIT",    "STORAGE",    "STOPPED",     "HISTORY_DROPPED",
                                      "UNSUPPORTED", "BAD_URI",  "DENIED",     "MPI",         "SYSTEM"};
    static_assert(names.size() == RDV_SYSTEM + 1);
    return status >= 0 && status <= RDV_SYSTEM ? names[static_cast<std::size_t>(status)] : "UNKNOWN";
}
