#include "server/store/etcd/etcd_store.h"

#include <thread>

#include <fmt/core.h>

#include "server/store/etcd/client.h"
#include "server/store/migration.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::etcd {
namespace {

using namespace std::chrono_literals;

// By default etcd takes 128 operations in a transaction (--max-txn-ops) and 1.5 MiB in a request
// (--max-request-bytes). These leave room for the leader's key and for one more part.
constexpr int operations_per_transaction = 120;
constexpr std::size_t bytes_per_transaction = std::size_t{1} << 20;
constexpr std::size_t bytes_per_part = std::size_t{256} << 10;
constexpr std::int64_t pairs_per_read = 128;
constexpr std::size_t part_digits = 4;

std::size_t parts_for(std::size_t bytes) {
    return std::max<std::size_t>(1, (bytes + bytes_per_part - 1) / bytes_per_part);
}

std::string_view part_of(std::string_view bytes, std::size_t index) {
    return bytes.substr(index * bytes_per_part, bytes_per_part);
}

/// The operations of `whole` in transactions that etcd takes.
std::vector<Transaction> within_limits(const Transaction& whole) {
    std::vector<Transaction> pieces(1);
    std::size_t bytes = 0;
    for (const auto& operation : whole.then()) {
        if (pieces.back().then_size() == operations_per_transaction || bytes >= bytes_per_transaction) {
            pieces.emplace_back();
            bytes = 0;
        }
        *pieces.back().add_then() = operation;
        bytes += operation.ByteSizeLong();
    }
    return pieces;
}

class EtcdStore : public store::Store {
public:
    EtcdStore(const Settings& settings, std::shared_ptr<Term> term)
        : prefix_(settings.prefix), pending_(prefix_ + "pending/"), client_(settings, 3s), term_(std::move(term)),
          token_(term_->first_token) {}
    ~EtcdStore() override { interrupt(); }

    store::Records load() override {
        finish_pending_batch();
        store::Records records;
        parts_.clear();
        const auto folder = prefix_ + "records/";
        // Only this server writes, so the pages fit together without reading at one revision, which
        // a compaction could take away. All first parts come before all second parts.
        read_all(folder, [&](const KeyValue& pair) {
            const auto key = pair.key().substr(folder.size() + part_digits + 1);
            const auto [record, is_first] = records.try_emplace(key);
            record->second += pair.value();
            if (!is_first) {
                ++parts_.try_emplace(key, 1).first->second;
            }
        });
        check_ownership();
        upgrade(records);
        return records;
    }

    void commit(const store::Changes& changes) override {
        const auto whole = operations_for(changes);
        const auto pieces = within_limits(whole);
        try {
            if (pieces.size() == 1) {
                write(pieces.front());
            } else {
                write_pending_batch(whole);
            }
        } catch (const Refused& refusal) {
            throw store::WriteFailed(fmt::format("cannot write its state: {}", refusal.what()));
        }
        if (pieces.size() > 1) {
            apply_pending_batch(pieces);
        }
        for (const auto& [key, value] : changes) {
            parts_.erase(key);
            if (value && parts_for(value->size()) > 1) {
                parts_[key] = parts_for(value->size());
            }
        }
    }

    void check_ownership() override {
        if (term_->is_over()) {
            throw store::Deposed("it no longer leads: " + term_->last_error());
        }
    }

    void retire() override {
        Transaction transaction;
        require_value(transaction, prefix_ + leader_key, token_);
        *transaction.add_then()->mutable_erase() = everything_under(prefix_);
        // If the condition fails on a retry, the first try has removed the leader's key with the rest.
        with_retries([&] { return client_.commit(transaction); });
    }

    void interrupt() override { term_->end("it has resigned"); }
    [[nodiscard]] std::string delay_cause() const override { return term_->last_error(); }

private:
    /// Write the format's version before the records, so that no older server starts on records that it cannot read. If
    /// this server dies in between, the next one finds the old records and finishes the migration.
    void upgrade(store::Records& records) {
        const auto changes = store::migrate(records);
        const auto current = std::to_string(store::state_format_version);
        read_all(prefix_ + format_key, [&](const KeyValue& format) {
            if (parse_integer(format.value()).value_or(0) > store::state_format_version) {
                throw std::runtime_error(fmt::format("a newer rdv-server has upgraded the state under {} in etcd to "
                                                     "format {}; upgrade this one too",
                                                     in_quotes(prefix_), printable(format.value())));
            }
            if (format.value() != current) {
                Transaction version;
                add_put(version, format.key(), current);
                write(version);
            }
        });
        if (!changes.empty()) {
            commit(changes);
        }
    }

    [[nodiscard]] Transaction operations_for(const store::Changes& changes) const {
        Transaction whole;
        for (const auto& [key, value] : changes) {
            const auto known = parts_.find(key);
            const std::size_t wanted = value ? parts_for(value->size()) : 0;
            for (std::size_t part = 0; part < std::max(wanted, known == parts_.end() ? 1 : known->second); ++part) {
                const auto name = fmt::format("{}records/{:0{}x}/{}", prefix_, part, part_digits, key);
                if (part < wanted) {
                    add_put(whole, name, part_of(*value, part));
                } else {
                    whole.add_then()->mutable_erase()->set_key(name);
                }
            }
        }
        return whole;
    }

    void write_pending_batch(const Transaction& whole) {
        const auto bytes = whole.SerializeAsString();
        Transaction staging;
        for (std::size_t part = 0; part < parts_for(bytes.size()); ++part) {
            add_put(staging, fmt::format("{}{:08x}", pending_, part), part_of(bytes, part));
        }
        add_put(staging, pending_ + "whole", "");
        for (const auto& piece : within_limits(staging)) {
            write(piece);
        }
    }

    /// Applies a pending batch. It is committed already and cannot be undone, so if etcd refuses, the term ends and the
    /// next leader applies it.
    void apply_pending_batch(std::vector<Transaction> pieces) {
        *pieces.emplace_back().add_then()->mutable_erase() = everything_under(pending_);
        try {
            std::ranges::for_each(pieces, [this](const Transaction& piece) { write(piece); });
        } catch (const Refused& refusal) {
            term_->end(refusal.what());
            check_ownership();
        }
    }

    void finish_pending_batch() {
        std::string bytes;
        bool is_whole = false;
        read_all(pending_, [&](const KeyValue& pair) {
            bytes += pair.value();
            is_whole = pair.key() == pending_ + "whole";
        });
        Transaction whole;
        if (is_whole && !whole.ParseFromString(bytes)) {
            throw std::runtime_error(fmt::format(
                "the batch under {} in etcd is damaged; delete all under {} to start afresh, or use another prefix",
                in_quotes(pending_), in_quotes(prefix_)));
        }
        if (!bytes.empty()) {
            apply_pending_batch(within_limits(whole));
        }
    }

    void read_all(const std::string& folder, const std::function<void(const KeyValue&)>& use) {
        auto range = everything_under(folder);
        range.set_limit(pairs_per_read);
        for (bool more = true; more;) {
            const auto page = with_retries([&] { return client_.read(range); });
            for (const auto& pair : page.pairs()) {
                use(pair);
                range.set_key(pair.key() + '\0');
            }
            more = page.more();
        }
    }

    /// Each write replaces the leader's token. So a deposed server writes nothing, a retry can tell
    /// whether the first try got through, and a first try that arrives late does nothing.
    void write(Transaction transaction) {
        const auto key = prefix_ + leader_key;
        const auto next_token = to_hex(random_bytes(12));
        require_value(transaction, key, token_);
        add_put(transaction, key, next_token, term_->lease);
        transaction.add_otherwise()->mutable_read()->set_key(key);
        const auto result = with_retries([&] { return client_.commit(transaction); });
        const bool was_done = result.results_size() == 1 && result.results(0).read().pairs_size() == 1 &&
                              result.results(0).read().pairs(0).value() == next_token;
        if (!result.succeeded() && !was_done) {
            term_->end("another server has been elected");
            check_ownership();
        }
        token_ = next_token;
    }

    /// Tries until etcd answers or the term is over.
    template <typename Call> std::invoke_result_t<Call> with_retries(const Call& call) {
        for (bool is_in_doubt = false;; is_in_doubt = true) {
            check_ownership();
            try {
                return call();
            } catch (const Unavailable& error) {
                term_->note_error(error.what());
                std::this_thread::sleep_for(100ms);
            } catch (const Refused& refusal) {
                if (!is_in_doubt) {
                    throw;
                }
                // An earlier try may have succeeded, so this cannot be reported as a write that changed nothing. End
                // the term instead.
                term_->end(refusal.what());
            }
        }
    }

    std::string prefix_;
    std::string pending_;
    Client client_;
    std::shared_ptr<Term> term_;
    std::string token_;
    /// The records that have more than one part.
    std::map<std::string, std::size_t> parts_;
};

} // namespace

std::unique_ptr<store::Store> open_store(const Settings& settings, std::shared_ptr<Term> term) {
    return std::make_unique<EtcdStore>(settings, std::move(term));
}

} // namespace rdv::etcd
