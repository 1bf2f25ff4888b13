#include "server/store/etcd/election.h"

#include <set>

#include <fmt/core.h>

#include "server/store/etcd/client.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::etcd {
namespace {

using namespace std::chrono_literals;

constexpr auto round_interval = 400ms;
/// Short enough to try every member of a cluster of three within one lease.
constexpr auto call_timeout = 1500ms;

} // namespace

Election::Election(Settings settings, Candidate candidate, const std::function<void(const std::string&)>& on_delay,
                   std::function<void()> on_change)
    : settings_(std::move(settings)), candidate_(std::move(candidate)), folder_(settings_.prefix + "cluster/"),
      on_change_(std::move(on_change)), client_(std::make_unique<Client>(settings_, call_timeout)) {
    for (std::size_t failures = 1;; ++failures) {
        try {
            agree_on_keys();
            run_round(view_);
            break;
        } catch (const Unavailable& error) {
            if (failures <= settings_.endpoints.size()) {
                on_delay(error.what());
            } else {
                std::this_thread::sleep_for(round_interval);
            }
        }
    }
    thread_ = std::thread([this] { work(); });
}

Election::~Election() {
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
    if (term_) {
        term_->end("it has resigned");
    }
    try {
        client_->revoke(lease_);
    } catch (const Unavailable&) {
        // The lease runs out by itself.
    }
}

void Election::agree_on_keys() {
    Transaction first;
    require_absent(first, settings_.prefix + format_key);
    add_put(first, settings_.prefix + format_key, std::to_string(store::state_format_version));
    add_put(first, folder_ + "keys", candidate_.keys);
    first.add_otherwise()->mutable_read()->set_key(settings_.prefix + format_key);
    first.add_otherwise()->mutable_read()->set_key(folder_ + "keys");
    const auto result = client_->commit(first);
    if (result.succeeded()) {
        keys_ = candidate_.keys;
        return;
    }
    const auto value = [&](int index) {
        const auto& pairs = result.results(index).read().pairs();
        return pairs.empty() ? "" : pairs[0].value();
    };
    keys_ = value(1);
    if (const auto format = parse_integer(value(0)); !format || *format > store::state_format_version) {
        throw std::runtime_error(
            fmt::format("the state under {} in etcd has format {}, and this rdv-server reads only up to {}; "
                        "it has been left as it is: use the newer rdv-server, or another prefix",
                        in_quotes(settings_.prefix), printable(value(0)), store::state_format_version));
    }
    if (keys_.empty()) {
        throw std::runtime_error(
            fmt::format("the state under {} in etcd has lost its keys, and has been left as it is; "
                        "delete all under that prefix to start afresh, or use another",
                        in_quotes(settings_.prefix)));
    }
}

void Election::work() {
    std::unique_lock lock(mutex_);
    while (!view_.retired && !wake_.wait_for(lock, round_interval, [this] { return stopping_; })) {
        auto view = view_;
        lock.unlock();
        try {
            run_round(view);
        } catch (const std::runtime_error& error) {
            view.reason = error.what();
            view.leads = has_term();
            if (term_) {
                term_->note_error(view.reason);
            }
        }
        lock.lock();
        if (std::exchange(view_, view) != view) {
            on_change_();
        }
    }
}

void Election::hold_lease() {
    // Each term gets a new lease. Revoking the old lease also deletes the leader's key, which is attached to it.
    if (term_ && term_->is_over()) {
        client_->revoke(lease_);
        lease_ = 0;
    }
    if (lease_ == 0 || client_->keep_alive(lease_).seconds() <= 0) {
        if (term_) {
            term_->end("its lease in etcd has run out");
        }
        set_term(nullptr);
        is_listed_ = false;
        lease_ = 0;
        lease_ = client_->grant(lease_duration).id();
    }
    if (!is_listed_) {
        auto entry = candidate_.name;
        for (const auto& address : candidate_.addresses) {
            entry += "\n" + address.text();
        }
        Transaction listing;
        add_put(listing, fmt::format("{}servers/{:016x}", folder_, lease_), entry, lease_);
        client_->commit(listing);
        is_listed_ = true;
    }
}

void Election::run_round(View& view) {
    const auto valid_until = Term::Clock::now() + lease_duration;
    hold_lease();
    // A read needs a quorum, which a keep-alive alone does not prove.
    const auto cluster = client_->read(everything_under(folder_));
    std::int64_t leader = 0;
    std::string token;
    std::map<std::int64_t, std::string> names;
    std::set<std::string_view> addresses;
    view.retired = true;
    for (const auto& pair : cluster.pairs()) {
        if (pair.key() == folder_ + "keys") {
            view.retired = pair.value() != keys_;
        } else if (pair.key() == settings_.prefix + leader_key) {
            leader = pair.lease();
            token = pair.value();
        } else if (pair.key().starts_with(folder_ + "servers/")) {
            const auto lines = split(pair.value(), '\n');
            names[pair.lease()] = printable(lines.front());
            addresses.insert(lines.begin() + 1, lines.end());
        }
    }
    view.addresses.clear();
    for (const auto text : addresses) {
        if (const auto address = parse_address(text)) {
            view.addresses.push_back(*address);
        }
    }

    if (term_ && leader == lease_) {
        term_->extend(valid_until);
    } else if (term_) {
        term_->end("another server has been elected");
    } else if (leader == lease_) {
        set_term(std::make_shared<Term>(lease_, token, valid_until));
    } else if (leader == 0 && !view.retired) {
        campaign(valid_until);
    }
    view.leads = has_term();
    view.reason = leader != 0 && leader != lease_ ? names[leader] + " leads" : "a leader is being elected";
}

void Election::campaign(Term::Clock::time_point valid_until) {
    const auto token = to_hex(random_bytes(12));
    Transaction claim;
    require_absent(claim, settings_.prefix + leader_key);
    require_value(claim, folder_ + "keys", keys_);
    add_put(claim, settings_.prefix + leader_key, token, lease_);
    if (client_->commit(claim).succeeded()) {
        set_term(std::make_shared<Term>(lease_, token, valid_until));
    }
}

void Election::set_term(std::shared_ptr<Term> term) {
    const std::lock_guard lock(mutex_);
    term_ = std::move(term);
}

bool Election::has_term() const {
    return term_ && !term_->is_over();
}

Election::View Election::view() const {
    const std::lock_guard lock(mutex_);
    auto view = view_;
    if (term_ && term_->is_over()) {
        view.reason = term_->last_error();
    }
    view.leads = has_term();
    return view;
}

std::unique_ptr<store::Store> Election::open_store() {
    const std::lock_guard lock(mutex_);
    return has_term() ? etcd::open_store(settings_, term_) : nullptr;
}

} // namespace rdv::etcd
