#include "server/keys.h"

#include <array>

#include <fmt/core.h>
#include <openssl/sha.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv::server {

Uri read_secret_file(const std::string& path) {
    const auto content = read_file(path, Uri::largest_file);
    if (!content) {
        throw std::runtime_error(fmt::format("the secret file {} does not exist", in_quotes(path)));
    }
    auto text = trim(*content);
    text = text.starts_with("\xef\xbb\xbf") ? trim(text.substr(3)) : text;
    if (text.empty()) {
        throw std::runtime_error(
            fmt::format("the secret file {} is empty; fill it, for one with `openssl rand -hex 16`", in_quotes(path)));
    }
    if (text.find(Uri::scheme) != std::string_view::npos) {
        try {
            const auto uri = parse_uri(text);
            return {.identity = uri.identity, .secret = uri.secret};
        } catch (const UriError& error) {
            throw std::runtime_error(fmt::format("cannot use the URI in {}: {}", in_quotes(path), error.what()));
        }
    }
    if (text.size() == Uri::secret_digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos) {
        return {.secret = std::string(text)};
    }
    std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
    ::SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
    return {.secret = to_hex({reinterpret_cast<const char*>(digest.data()), Uri::secret_digits / 2})};
}

} // namespace rdv::server
