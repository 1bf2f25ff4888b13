#include "server/front/http/site.h"

#include <array>

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <strings.h>

#include "server/front/http/metrics.h"
#include "server/front/same_secret.h"
#include "status/status_json.h"
#include "support/text.h"

namespace rdv::server::http {
namespace {

constexpr auto page_html =
#include "server/front/http/page.html.inc"
    ;
constexpr auto page_css =
#include "server/front/http/page.css.inc"
    ;
constexpr auto page_js =
#include "server/front/http/page.js.inc"
    ;

bool has_token(const std::string& authorization, const std::string& token) {
    constexpr std::string_view scheme = "Bearer ";
    return ::strncasecmp(authorization.c_str(), scheme.data(), scheme.size()) == 0 &&
           same_secret(trim(std::string_view(authorization).substr(scheme.size())), token);
}

/// The core's clock advances only with messages and timers, so its time may be several seconds old.
v1::Status as_of_now(v1::Status status) {
    const auto now = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
    status.set_now_ms(std::max<std::int64_t>(status.now_ms(), now.time_since_epoch().count()));
    return status;
}

} // namespace

std::string read_only_token(const std::string& secret) {
    constexpr std::string_view purpose = "rdv read-only token";
    std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
    if (::HMAC(::EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
               reinterpret_cast<const unsigned char*>(purpose.data()), purpose.size(), digest.data(),
               nullptr) == nullptr) {
        throw std::runtime_error("OpenSSL cannot work out the read-only token");
    }
    return "ro-" + to_hex({reinterpret_cast<const char*>(digest.data()), digest.size() / 2});
}

Handler make_site(const std::string& secret, std::function<v1::Status()> snapshot) {
    return [token = read_only_token(secret), snapshot = std::move(snapshot)](const Request& request) {
        if (request.path == "/") {
            return Response{200, page_html, "text/html; charset=utf-8"};
        }
        if (request.path == "/page.css") {
            return Response{200, page_css, "text/css; charset=utf-8"};
        }
        if (request.path == "/page.js") {
            return Response{200, page_js, "text/javascript; charset=utf-8"};
        }
        if (request.path != "/metrics" && request.path != "/status.json") {
            return Response{404, "this server has /, /status.json and /metrics\n"};
        }
        if (!has_token(request.authorization, token)) {
            return Response{401, "send `Authorization: Bearer TOKEN`, with the token that `rdv web --token` prints; "
                                 "the URI and its secret are not accepted\n"};
        }
        v1::Status status;
        try {
            status = as_of_now(snapshot());
        } catch (const std::runtime_error& error) {
            return Response{503, printable(error.what()) + "\n"};
        }
        if (request.path == "/metrics") {
            return Response{200, metrics_text(status), "text/plain; version=0.0.4; charset=utf-8"};
        }
        return Response{200, status_json(status), "application/json"};
    };
}

} // namespace rdv::server::http
