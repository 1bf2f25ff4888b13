// One server's part in the election among all that share a prefix in etcd. Under PREFIX/cluster/ they
// keep the state's format, their common keys, who leads, and where each of them can be reached.
#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "server/store/etcd/etcd_store.h"

namespace rdv::etcd {

class Client;

class Election {
public:
    /// A leader that etcd has not heard for this long is replaced.
    static constexpr std::chrono::seconds lease_duration{5};

    struct View {
        bool leads = false;
        /// `rdv stop` has removed the state.
        bool retired = false;
        /// Why it does not lead, for users.
        std::string reason;
        /// The addresses of all the servers, sorted.
        std::vector<Address> addresses;
        bool operator==(const View&) const = default;
    };
    struct Candidate {
        /// "the rdv-server on HOST (pid N)".
        std::string name;
        std::vector<Address> addresses;
        /// The identity, secret and certificate that all servers will share if this one is the first.
        std::string keys;
    };

    /// Waits for etcd, telling `on_delay` why. Throws std::runtime_error if etcd refuses this server or
    /// holds a newer format. `on_change` is called from another thread when the view has changed.
    Election(Settings settings, Candidate candidate, const std::function<void(const std::string&)>& on_delay,
             std::function<void()> on_change);
    Election(const Election&) = delete;
    Election& operator=(const Election&) = delete;
    /// Resigns, so that a standby need not wait for the lease to run out.
    ~Election();

    /// The keys of the first server that used this prefix.
    [[nodiscard]] const std::string& keys() const { return keys_; }
    [[nodiscard]] View view() const;
    /// The store of the term that has begun; null if none has.
    [[nodiscard]] std::unique_ptr<store::Store> open_store();

private:
    void agree_on_keys();
    void work();
    void run_round(View& view);
    void hold_lease();
    void campaign(Term::Clock::time_point valid_until);
    /// Other threads than the election's must hold the mutex to call this.
    [[nodiscard]] bool has_term() const;
    void set_term(std::shared_ptr<Term> term);

    const Settings settings_;
    const Candidate candidate_;
    const std::string folder_;
    std::function<void()> on_change_;
    std::unique_ptr<Client> client_;
    std::string keys_;
    std::int64_t lease_ = 0;
    bool is_listed_ = false;

    mutable std::mutex mutex_;
    std::condition_variable wake_;
    bool stopping_ = false;
    View view_;
    std::shared_ptr<Term> term_;
    std::thread thread_;
};

} // namespace rdv::etcd
