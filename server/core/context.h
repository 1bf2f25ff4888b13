// What all parts of the core share: the clock, the memory budget, and the effects and changes so far.
#pragma once

#include <stdexcept>

#include "rdv/v1/rdv.pb.h"
#include "server/core/effects.h"

namespace rdv::stored {
class Record;
} // namespace rdv::stored

namespace rdv::core {

/// An error for a client. Thrown while a request is looked at, before it has changed anything, it
/// becomes that request's reply.
class Refusal : public std::runtime_error {
public:
    Refusal(v1::Error::Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
    Refusal(v1::Error::Code code, const std::string& message, const v1::Failure& failure)
        : std::runtime_error(message), code_(code), failure_(std::make_shared<const v1::Failure>(failure)) {}
    [[nodiscard]] v1::Error::Code code() const { return code_; }
    /// The same error in other words.
    [[nodiscard]] Refusal with_message(const std::string& message) const {
        return failure_ ? Refusal(code_, message, *failure_) : Refusal(code_, message);
    }
    [[nodiscard]] Body body() const;

private:
    v1::Error::Code code_;
    std::shared_ptr<const v1::Failure> failure_;
};

/// Throws a Refusal that gives both numbers if `amount` is past `limit`.
void check_limit(std::string_view what, std::uint64_t amount, std::uint64_t limit);

[[nodiscard]] Body to_body(const v1::Reply& reply);
[[nodiscard]] Body success_body();
[[nodiscard]] Body error_body(v1::Error::Code code, const std::string& message);

/// "solver on node7 (pid 4242)".
[[nodiscard]] std::string describe(const v1::Client& client);

/// Counts the memory that clients make the server hold.
class Budget {
public:
    /// Gives its bytes back when it goes.
    class Charge {
    public:
        Charge() = default;
        Charge(Budget* budget, std::size_t bytes) : budget_(budget), bytes_(bytes) { budget_->held_ += bytes_; }
        Charge(Charge&& other) noexcept : budget_(std::exchange(other.budget_, nullptr)), bytes_(other.bytes_) {}
        Charge& operator=(Charge&& other) noexcept {
            std::swap(budget_, other.budget_);
            std::swap(bytes_, other.bytes_);
            return *this;
        }
        ~Charge() {
            if (budget_ != nullptr) {
                budget_->held_ -= bytes_;
            }
        }

    private:
        Budget* budget_ = nullptr;
        std::size_t bytes_ = 0;
    };

    explicit Budget(std::size_t limit) : limit_(limit) {}

    /// Throws a Refusal unless there is room for `bytes` more.
    void check_room(std::size_t bytes) const;
    /// Never refuses, even beyond the limit, because the server must keep what it has already accepted.
    [[nodiscard]] Charge charge(std::size_t bytes) { return {this, bytes + bookkeeping_bytes}; }
    [[nodiscard]] std::size_t held() const { return held_; }

private:
    /// About what the containers add to each thing that is kept.
    static constexpr std::size_t bookkeeping_bytes = 256;

    std::size_t limit_;
    std::size_t held_ = 0;
};

using Charge = Budget::Charge;

/// The changes that have not yet been handed to the store. Batches are numbered from 1.
class Journal {
public:
    void put(const std::string& key, const stored::Record& record);
    void erase(const std::string& key);
    /// Erases the record with the next batch, without causing a write of its own. Use it for a record that does no harm
    /// if it stays.
    void erase_lazily(const std::string& key) { changes_[key] = std::nullopt; }

    [[nodiscard]] bool has_changes() const { return urgent_; }
    [[nodiscard]] std::uint64_t open_batch() const { return taken_ + 1; }
    [[nodiscard]] bool is_stored(std::uint64_t batch) const { return batch <= stored_; }

    [[nodiscard]] store::Changes take_batch();
    void taken_batches_are_stored() { stored_ = taken_; }

private:
    store::Changes changes_;
    bool urgent_ = false;
    std::uint64_t taken_ = 0;
    std::uint64_t stored_ = 0;
};

struct Context {
    Context(const Settings& given, Time now) : settings(given), started(now), agenda(now), budget(given.memory_bytes) {}

    [[nodiscard]] Time now() const { return agenda.now(); }
    /// The silence that ends a lease.
    [[nodiscard]] Duration lease_period() const { return settings.lease + longest_extension; }
    /// Clients of the server's last run may still be on their way back.
    [[nodiscard]] bool just_started() const { return now() < returns_by; }

    const Settings settings;
    const Time started;
    /// Only the Heartbeats change these two.
    Time returns_by = started + settings.lease;
    Duration longest_extension{};
    Agenda agenda;
    Budget budget;
    Journal journal;
    Effects effects;
};

} // namespace rdv::core
