#include "transport/dial.h"

#include <fmt/core.h>

#include "proto/error_reply.h"
#include "proto/version.h"
#include "support/text.h"

namespace rdv {
namespace {

constexpr std::chrono::milliseconds stagger{150};
/// gRPC gives a handshake 20 s, but would wait for the greeting for ever.
constexpr std::chrono::seconds longest_attempt{30};

v1::Error refusal_of_release(const Address& address, std::uint32_t protocol) {
    const auto* remedy = protocol < protocol_version
                             ? "restart the server with this release's rdv-server, which takes over its state, or use "
                               "the rdv and librdvclient that came with the server"
                             : "use the rdv and librdvclient that came with the server";
    const auto mismatch = release_mismatch("the server at " + address.text(), protocol, "this client");
    return error_reply(v1::Error::UNSUPPORTED, mismatch + "; " + remedy).error();
}

v1::Error refusal_of_secret(const Address& address) {
    return error_reply(v1::Error::DENIED,
                       fmt::format("the server at {} does not know the secret in the URI; use the URI that this "
                                   "server reported, whole, or if you started none there, start yours again",
                                   address.text()))
        .error();
}

v1::Error refusal_of_key(const Address& address) {
    return error_reply(v1::Error::UNSUPPORTED,
                       fmt::format("this host's OpenSSL takes no Ed25519 key, as in FIPS mode, and the server at {} "
                                   "has one; start it with --tls, and use the URI that it reports then",
                                   address.text()))
        .error();
}

/// Empty if this host cannot make it.
Certificate certificate_for(const Uri& uri) try {
    return uri.certificate.empty() ? certificate_from_secret(uri.secret) : Certificate{uri.certificate, ""};
} catch (const std::runtime_error&) {
    return {};
}

} // namespace

Dial::Dial(Transport& transport, Uri uri, std::chrono::milliseconds timeout, std::function<void(Result)> done)
    : transport_(transport), uri_(std::move(uri)), trusted_(certificate_for(uri_)), timeout_(timeout),
      done_(std::move(done)), attempts_(uri_.addresses.size()), timer_(transport.loop()) {
    try_next();
}

Dial::Result Dial::now(Transport& transport, const Uri& uri, std::chrono::milliseconds timeout) {
    std::optional<Result> outcome;
    Dial dial(transport, uri, timeout, [&](Result result) { outcome = std::move(result); });
    transport.loop().run_until([&] { return outcome.has_value(); });
    return std::move(outcome).value();
}

void Dial::again(std::chrono::milliseconds timeout) {
    timeout_ = timeout;
    has_given_up_ = false;
    tried_ = 0;
    try_next();
}

bool Dial::awaits_answer() const {
    return std::ranges::any_of(attempts_, [](const Attempt& attempt) { return attempt.wire != nullptr; });
}

void Dial::try_next() {
    const auto index = tried_++;
    if (!attempts_.at(index).wire || std::chrono::steady_clock::now() - attempts_[index].began > longest_attempt) {
        open(index, uri_.secret.empty() || trusted_.der.empty());
    }
    if (tried_ < uri_.addresses.size()) {
        timer_.start(stagger, [this] { try_next(); });
    } else {
        timer_.start(timeout_, [this] { give_up(); });
    }
}

void Dial::open(std::size_t index, bool is_probe) {
    auto wire = transport_.connect(uri_.addresses.at(index), is_probe ? "" : trusted_.pem());
    wire->set_handlers({.received = [this, index](const std::string& message) { greeted(index, message); },
                        .ended = [this, index](const Ending& ending) { ended(index, ending.text); }});
    attempts_[index] = {.wire = std::move(wire), .is_probe = is_probe, .began = std::chrono::steady_clock::now()};
}

void Dial::ended(std::size_t index, const std::string& error) {
    // Do not probe after a timeout. The server is overloaded then, and a probe would only lengthen its queue.
    const bool has_timed_out = std::chrono::steady_clock::now() - attempts_[index].began > longest_attempt / 2;
    if (attempts_[index].is_probe || !uri_.certificate.empty() || has_timed_out) {
        failed(index, error);
    } else {
        open(index, true);
    }
}

void Dial::probed(std::size_t index, const v1::Greeting& greeting) {
    probe_result_.greeting = greeting;
    if (greeting.protocol() != protocol_version) {
        probe_result_.refusal = refusal_of_release(uri_.addresses[index], greeting.protocol());
        failed(index, "it is of another release of rdv");
    } else if (!uri_.secret.empty() && !accepts_ed25519()) {
        probe_result_.refusal = refusal_of_key(uri_.addresses[index]);
        failed(index, "this host takes no Ed25519 key");
    } else if (greeting.certificate() != trusted_.der) {
        probe_result_.refusal = refusal_of_secret(uri_.addresses[index]);
        failed(index, "it does not know the secret");
    } else {
        failed(index, "the TLS handshake failed");
    }
}

void Dial::greeted(std::size_t index, const std::string& message) {
    v1::Downstream first;
    if (!first.ParseFromString(message) || !first.has_greeting()) {
        failed(index, "not an rdv-server");
    } else if (!uri_.identity.empty() && first.greeting().server_id() != uri_.identity) {
        failed(index, "another rdv-server has this port now");
    } else if (!first.notice().empty()) {
        failed(index, printable(first.notice()));
    } else if (attempts_[index].is_probe) {
        probed(index, first.greeting());
    } else {
        Result found{.address = uri_.addresses[index], .greeting = first.greeting(), .is_authentic = true};
        if (found.greeting.protocol() == protocol_version) {
            found.wire = std::move(attempts_[index].wire);
        } else {
            found.refusal = refusal_of_release(found.address, found.greeting.protocol());
        }
        attempts_ = std::vector<Attempt>(attempts_.size());
        finish(std::move(found));
    }
}

void Dial::failed(std::size_t index, const std::string& error) {
    attempts_[index] = {nullptr, error};
    if (tried_ < uri_.addresses.size()) {
        try_next();
    } else if (!has_given_up_ && !awaits_answer()) {
        give_up();
    }
}

void Dial::give_up() {
    has_given_up_ = true;
    auto result = std::exchange(probe_result_, {});
    for (std::size_t i = 0; i < attempts_.size(); ++i) {
        result.error += fmt::format("{}{}: {}", i == 0 ? "" : "; ", uri_.addresses[i].text(), attempts_[i].error);
    }
    finish(std::move(result));
}

void Dial::finish(Result result) {
    timer_.cancel();
    const auto done = done_;
    done(std::move(result));
}

} // namespace rdv
