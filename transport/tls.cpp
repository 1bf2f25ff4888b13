#include "transport/tls.h"

#include <array>
#include <functional>
#include <memory>
#include <stdexcept>

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

namespace rdv {
namespace {

using Key = std::unique_ptr<EVP_PKEY, decltype(&::EVP_PKEY_free)>;

void require_of_openssl(bool ok) {
    if (!ok) {
        throw std::runtime_error("OpenSSL could not make a certificate");
    }
}

const unsigned char* unsigned_bytes(const char* text) {
    return reinterpret_cast<const unsigned char*>(text);
}

std::string written_by(const std::function<int(BIO*)>& write) {
    const std::unique_ptr<BIO, decltype(&::BIO_free)> memory(::BIO_new(::BIO_s_mem()), ::BIO_free);
    require_of_openssl(memory && write(memory.get()) > 0);
    char* bytes = nullptr;
    const auto size = ::BIO_ctrl(memory.get(), BIO_CTRL_INFO, 0, static_cast<void*>(&bytes));
    return {bytes, static_cast<std::size_t>(size)};
}

Certificate self_signed(const Key& key, const EVP_MD* digest) {
    const std::unique_ptr<X509, decltype(&::X509_free)> owner(::X509_new(), ::X509_free);
    require_of_openssl(key && owner);
    auto* certificate = owner.get();
    auto* name = ::X509_get_subject_name(certificate);
    require_of_openssl(
        ::X509_NAME_add_entry_by_txt(name, "CN", V_ASN1_UTF8STRING, unsigned_bytes(certificate_name), -1, -1, 0) == 1 &&
        ::X509_set_issuer_name(certificate, name) == 1 &&
        ::ASN1_INTEGER_set(::X509_get_serialNumber(certificate), 1) == 1 &&
        ::ASN1_TIME_set_string_X509(::X509_getm_notBefore(certificate), "19700101000000Z") == 1 &&
        ::ASN1_TIME_set_string_X509(::X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
        ::X509_set_pubkey(certificate, key.get()) == 1 && ::X509_sign(certificate, key.get(), digest) > 0);
    return {written_by([&](BIO* out) { return ::i2d_X509_bio(out, certificate); }), written_by([&](BIO* out) {
                return ::PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
            })};
}

} // namespace

std::string Certificate::pem() const {
    return written_by([this](BIO* out) {
        return ::PEM_write_bio(out, PEM_STRING_X509, "", unsigned_bytes(der.data()), static_cast<long>(der.size()));
    });
}

void release_idle_tls_buffers() {
    // Set the mode on each new context, from which connections inherit it. OpenSSL 3.6 crashes if it is set on a
    // connection that is still being constructed.
    const auto on_new = [](void* context, void*, CRYPTO_EX_DATA*, int, long, void*) {
        SSL_CTX_set_mode(static_cast<SSL_CTX*>(context), SSL_MODE_RELEASE_BUFFERS);
    };
    SSL_CTX_get_ex_new_index(0, nullptr, on_new, nullptr, nullptr);
}

Certificate make_certificate() {
    return self_signed({EVP_EC_gen("P-256"), ::EVP_PKEY_free}, ::EVP_sha256());
}

Certificate certificate_from_secret(const std::string& secret) {
    const auto input = "rdv TLS key " + secret;
    std::array<unsigned char, SHA256_DIGEST_LENGTH> seed{};
    ::SHA256(unsigned_bytes(input.data()), input.size(), seed.data());
    // Ed25519 takes any 32 bytes for a key, and its signatures have nothing random in them.
    return self_signed(
        {::EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, seed.data(), seed.size()), ::EVP_PKEY_free},
        nullptr);
}

/// A policy can forbid the key, or only its signatures in TLS. So this shakes hands with itself, in memory.
bool accepts_ed25519() try {
    const auto certificate = certificate_from_secret("");
    const std::unique_ptr<SSL_CTX, decltype(&::SSL_CTX_free)> context(::SSL_CTX_new(::TLS_method()), ::SSL_CTX_free);
    require_of_openssl(context != nullptr);
    using Connection = std::unique_ptr<SSL, decltype(&::SSL_free)>;
    const Connection client(::SSL_new(context.get()), ::SSL_free);
    const Connection server(::SSL_new(context.get()), ::SSL_free);
    const std::unique_ptr<BIO, decltype(&::BIO_free)> text(::BIO_new_mem_buf(certificate.key_pem.c_str(), -1),
                                                           ::BIO_free);
    const Key key(::PEM_read_bio_PrivateKey(text.get(), nullptr, nullptr, nullptr), ::EVP_PKEY_free);
    BIO *near = nullptr, *far = nullptr;
    require_of_openssl(client && server && key && ::SSL_use_PrivateKey(server.get(), key.get()) == 1 &&
                       ::SSL_use_certificate_ASN1(server.get(), unsigned_bytes(certificate.der.data()),
                                                  static_cast<int>(certificate.der.size())) == 1 &&
                       ::BIO_new_bio_pair(&near, 0, &far, 0) == 1);
    ::SSL_set_bio(client.get(), near, near);
    ::SSL_set_bio(server.get(), far, far);
    bool has_connected = false;
    for (int flight = 0; flight < 4 && !has_connected; ++flight) {
        has_connected = ::SSL_connect(client.get()) == 1;
        ::SSL_accept(server.get());
    }
    ::ERR_clear_error();
    return has_connected;
} catch (const std::runtime_error&) {
    ::ERR_clear_error();
    return false;
}

} // namespace rdv
