#include "transport/dial.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv {
namespace {

constexpr std::chrono::milliseconds stagger{150};
/// gRPC gives a handshake 20 s, but would wait for the greeting for ever.
constexpr std::chrono::seconds longest_attempt{30};

} // namespace

Dial::Dial(Transport& transport, Uri uri, std::chrono::milliseconds patience, std::function<void(Result)> done)
    : transport_(transport), uri_(std::move(uri)),
      trusted_(uri_.certificate.empty() ? certificate_from_secret(uri_.secret) : Certificate{uri_.certificate, ""}),
      patience_(patience), done_(std::move(done)), attempts_(uri_.addresses.size()), timer_(transport.loop()) {
    try_next();
}

Dial::Result Dial::now(Transport& transport, const Uri& uri, std::chrono::milliseconds patience) {
    std::optional<Result> outcome;
    Dial dial(transport, uri, patience, [&](Result result) { outcome = std::move(result); });
    transport.loop().run_until([&] { return outcome.has_value(); });
    return std::move(outcome).value();
}

void Dial::again(std::chrono::milliseconds patience) {
    patience_ = patience;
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
        open(index, uri_.secret.empty());
    }
    if (tried_ < uri_.addresses.size()) {
        timer_.start(stagger, [this] { try_next(); });
    } else {
        timer_.start(patience_, [this] { give_up(); });
    }
}

void Dial::open(std::size_t index, bool is_probe) {
    auto wire = transport_.connect(uri_.addresses.at(index), is_probe ? "" : trusted_.pem());
    wire->set_handlers({.received = [this, index](const std::string& message) { greeted(index, message); },
                        .ended = [this, index](const Ending& ending) { ended(index, ending.text); }});
    attempts_[index] = {.wire = std::move(wire), .is_probe = is_probe, .began = std::chrono::steady_clock::now()};
}

void Dial::ended(std::size_t index, const std::string& trouble) {
    // A probe would take the place of the next attempt, in a queue that is too long already.
    const bool has_timed_out = std::chrono::steady_clock::now() - attempts_[index].began > longest_attempt / 2;
    if (attempts_[index].is_probe || !uri_.certificate.empty() || has_timed_out) {
        failed(index, trouble);
    } else {
        open(index, true);
    }
}

void Dial::probed(std::size_t index, const v1::Greeting& greeting) {
    unproven_.greeting = greeting;
    if (greeting.certificate() == trusted_.der) {
        failed(index, "the TLS handshake failed");
        return;
    }
    auto& refusal = unproven_.refusal.emplace();
    const auto where = uri_.addresses[index].text();
    if (greeting.protocol() == 0) {
        refusal.set_code(v1::Error::UNSUPPORTED);
        refusal.set_message(
            fmt::format("the server at {} is of release 1, which cannot prove that it knows the secret; restart "
                        "it with the rdv-server of this release, which takes over its state and its jobs",
                        where));
    } else {
        refusal.set_code(v1::Error::DENIED);
        refusal.set_message(fmt::format("the server at {} does not know the secret in the URI; use the URI that this "
                                        "server reported, whole, or if you started none there, start yours again",
                                        where));
    }
    failed(index, greeting.protocol() == 0 ? "a server of release 1, which cannot prove itself"
                                           : "it does not know the secret");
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
        Result found{std::move(attempts_[index].wire), uri_.addresses[index], first.greeting()};
        attempts_.clear();
        finish(std::move(found));
    }
}

void Dial::failed(std::size_t index, const std::string& trouble) {
    attempts_[index] = {nullptr, trouble};
    if (tried_ < uri_.addresses.size()) {
        try_next();
    } else if (!has_given_up_ && !awaits_answer()) {
        give_up();
    }
}

void Dial::give_up() {
    has_given_up_ = true;
    auto result = std::exchange(unproven_, {});
    for (std::size_t i = 0; i < attempts_.size(); ++i) {
        result.trouble += fmt::format("{}{}: {}", i == 0 ? "" : "; ", uri_.addresses[i].text(), attempts_[i].trouble);
    }
    finish(std::move(result));
}

void Dial::finish(Result result) {
    timer_.cancel();
    const auto done = done_;
    done(std::move(result));
}

} // namespace rdv
