#pragma once

#include <string_view>

#include <openssl/crypto.h>

namespace rdv::server {

/// Compares in constant time, so that the timing does not reveal where the two differ.
[[nodiscard]] inline bool same_secret(std::string_view given, std::string_view secret) {
    return given.size() == secret.size() && ::CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

} // namespace rdv::server
