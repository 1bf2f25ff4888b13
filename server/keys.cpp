#include "server/keys.h"

#include <array>
#include <memory>

#include <fmt/core.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/x509.h>

#include "support/text.h"
#include "transport/wire.h"

namespace rdv::server {
namespace {

void require(bool ok) {
    if (!ok) {
        throw std::runtime_error("OpenSSL could not make a certificate for --tls");
    }
}

std::string written_by(const std::function<int(BIO*)>& write) {
    const std::unique_ptr<BIO, decltype(&::BIO_free)> memory(::BIO_new(::BIO_s_mem()), ::BIO_free);
    require(memory && write(memory.get()) == 1);
    char* bytes = nullptr;
    const auto size = ::BIO_ctrl(memory.get(), BIO_CTRL_INFO, 0, static_cast<void*>(&bytes));
    return {bytes, static_cast<std::size_t>(size)};
}

} // namespace

Certificate make_certificate() {
    const std::unique_ptr<EVP_PKEY, decltype(&::EVP_PKEY_free)> key(EVP_EC_gen("P-256"), ::EVP_PKEY_free);
    const std::unique_ptr<X509, decltype(&::X509_free)> owner(::X509_new(), ::X509_free);
    require(key && owner);
    auto* certificate = owner.get();
    auto* name = ::X509_get_subject_name(certificate);
    require(::X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                         reinterpret_cast<const unsigned char*>(certificate_name), -1, -1, 0) == 1 &&
            ::X509_set_issuer_name(certificate, name) == 1 &&
            ::ASN1_INTEGER_set(::X509_get_serialNumber(certificate), 1) == 1 &&
            ::ASN1_TIME_set_string_X509(::X509_getm_notBefore(certificate), "19700101000000Z") == 1 &&
            ::ASN1_TIME_set_string_X509(::X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
            ::X509_set_pubkey(certificate, key.get()) == 1 && ::X509_sign(certificate, key.get(), ::EVP_sha256()) > 0);
    return {written_by([&](BIO* out) { return ::i2d_X509_bio(out, certificate); }), written_by([&](BIO* out) {
                return ::PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
            })};
}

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
