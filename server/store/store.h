// The interface of the server's persistent state: records under keys, changed in atomic batches.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>

namespace rdv::store {

/// The version of records.proto and of how a store lays records out.
inline constexpr int state_format_version = 3;

using Records = std::map<std::string, std::string>;
/// A key without a value is erased.
using Changes = std::map<std::string, std::optional<std::string>>;

/// The batch was not stored. The store is as it was, and may take a later one.
class WriteFailed : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Another server has taken over. This one must acknowledge nothing more.
class Deposed : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Used by one thread at a time. Calls may block.
class Store {
public:
    virtual ~Store() = default;

    /// Migrates a state of an older format first.
    [[nodiscard]] virtual Records load() = 0;
    /// Returns when all of the batch would survive a crash. Throws WriteFailed or Deposed.
    virtual void commit(const Changes& changes) = 0;
    /// Throws Deposed if this server is no longer the one that may write.
    virtual void check_ownership() {}
    /// Removes what is left of erased records, which may have held users' secrets. Call it when there is time.
    virtual void wipe_erased() {}
    /// While this is set, an autostarted server does not take the state over. Safe from any thread.
    virtual void set_refuses_takeover(bool /*refuses*/) {}
    /// While this is set, a server that a command revives does not take the state over. Safe from any thread.
    virtual void set_refuses_revival(bool /*refuses*/) {}
    /// Records this server's URI, so that a server that starts later can check whether it still answers.
    virtual void announce(const std::string& /*uri*/) {}
    /// Removes the state for good.
    virtual void retire() = 0;
    /// Makes a call that is blocked on another thread give up. Safe from any thread.
    virtual void interrupt() {}
    /// The likely reason for a slow commit, in words for users. Safe from any thread.
    [[nodiscard]] virtual std::string delay_cause() const { return "its disk is slow"; }
};

} // namespace rdv::store
