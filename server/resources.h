// What a server must have before it serves, and that no second server may share: its state, its port
// and its URI file. From them come its identity, secret and certificate.
#pragma once

#include "server/network.h"
#include "server/options.h"
#include "server/store/file_store.h"
#include "transport/tls.h"
#include "transport/wire.h"

namespace rdv::etcd {
class Election;
} // namespace rdv::etcd

namespace rdv::server {

class Resources {
public:
    /// Throws store::InUse, naming the other server, if one of the three is taken. Runs the loop.
    Resources(EventLoop& loop, const Options& options);
    Resources(const Resources&) = delete;
    Resources& operator=(const Resources&) = delete;
    ~Resources();

    /// Call this only when the server is ready to serve.
    void report_uri();
    /// Frees the port and removes the state and the URI file, so that the URI leads nowhere ever again.
    void retire();

    /// Null unless the state is in etcd.
    [[nodiscard]] etcd::Election* election() const { return election_.get(); }
    /// With etcd: closes the store when this server no longer leads.
    void end_term() { store_.reset(); }
    /// With etcd: opens the store now that this server leads. False if it has already lost the lead again.
    [[nodiscard]] bool begin_term();

    [[nodiscard]] const Uri& uri() const { return uri_; }
    /// With a certificate in the URI, the server takes no connection without TLS.
    [[nodiscard]] bool requires_tls() const { return !uri_.certificate.empty(); }
    [[nodiscard]] Certificate certificate() const;
    [[nodiscard]] std::uint64_t first_revision() const { return std::uint64_t{earlier_starts_} << 32U; }
    /// The last server, if it has most likely been killed together with the job that started it.
    [[nodiscard]] const std::optional<store::EarlierServer>& killed_server() const { return killed_server_; }
    /// Null without a state.
    [[nodiscard]] store::Store* store() const { return store_.get(); }
    [[nodiscard]] store::Records take_records() { return std::move(records_); }
    /// Another descriptor of the listening socket.
    [[nodiscard]] Descriptor listener() const;

private:
    /// "the rdv-server on HOST (pid N)" if the URI leads to a server.
    [[nodiscard]] std::optional<std::string> server_at(const Uri& uri);
    [[nodiscard]] std::optional<Uri> uri_in_file() const;
    void check_uri_file();
    /// These return the URI of the last start, if there was one.
    std::optional<Uri> open_state();
    std::optional<Uri> load_state();
    void join_election();
    void list_all_servers();
    void take_port();
    void choose_addresses();
    void choose_keys(const std::optional<Uri>& earlier);
    [[nodiscard]] std::string server_record() const;
    void store_uri();

    EventLoop& loop_;
    const Options& options_;
    std::unique_ptr<etcd::Election> election_;
    std::unique_ptr<store::Store> store_;
    store::Records records_;
    Listener listener_;
    Uri uri_;
    std::string tls_key_;
    std::uint32_t earlier_starts_ = 0;
    std::uint16_t earlier_port_ = 0;
    std::optional<store::EarlierServer> killed_server_;
    bool uri_file_existed_ = false;
    bool is_reported_ = false;
    /// A URI that was found to lead nowhere, and need not be tried again.
    std::optional<Uri> dead_uri_;
};

} // namespace rdv::server
