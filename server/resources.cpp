#include "server/resources.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "records.pb.h"
#include "server/keys.h"
#include "server/store/etcd/election.h"
#include "server/takeover.h"
#include "support/text.h"
#include "transport/dial.h"

namespace rdv::server {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_listed_addresses = 32;
constexpr auto server_key = "server";
constexpr std::chrono::seconds other_server_timeout{5};

stored::Server read_server_record(const std::string& bytes) {
    stored::Record record;
    if (!record.ParseFromString(bytes) || !record.has_server()) {
        throw std::runtime_error(
            "the state's record of the server's identity is damaged; put back a copy, or start afresh");
    }
    return record.server();
}

} // namespace

Resources::Resources(EventLoop& loop, const Options& options) : loop_(loop), options_(options) {
    if (options.secret_file) {
        uri_ = read_secret_file(*options.secret_file);
    }
    if (options.etcd) {
        take_port();
        choose_addresses();
        join_election();
        check_uri_file();
        return;
    }
    check_uri_file();
    // Bind a port that the user chose before opening the state, so that a server that cannot get it leaves no state
    // behind.
    if (options.listen.port != 0) {
        take_port();
    }
    const auto earlier = open_state();
    if (options.listen.port == 0) {
        take_port();
    }
    choose_addresses();
    choose_keys(earlier);
    store_uri();
}

Resources::~Resources() = default;

std::optional<std::string> Resources::server_at(const Uri& uri) {
    if (uri == dead_uri_) {
        return std::nullopt;
    }
    Transport transport(loop_);
    // A command waits for a revival, and a slow server that has clients still protects itself by answering the ping.
    const auto result = Dial::now(transport, uri, options_.revive ? std::chrono::seconds(1) : other_server_timeout);
    // Any greeting counts. A server of another release gives no wire, but its state must not be taken from it.
    if (result.greeting.server_id().empty()) {
        dead_uri_ = uri;
        return std::nullopt;
    }
    return store::server_name(result.greeting.host(), result.greeting.pid());
}

std::optional<Uri> Resources::uri_in_file() const {
    try {
        return fs::is_regular_file(options_.uri_file)
                   ? std::optional(parse_uri(read_file(options_.uri_file, Uri::largest_file).value_or("")))
                   : std::nullopt;
    } catch (const UriError&) {
        return std::nullopt;
    }
}

void Resources::check_uri_file() {
    if (options_.uri_file.empty()) {
        return;
    }
    const auto folder = fs::absolute(options_.uri_file).parent_path();
    if (!fs::is_directory(folder)) {
        throw std::runtime_error(fmt::format("cannot write the URI file {}: there is no folder {}",
                                             in_quotes(options_.uri_file), in_quotes(folder.string())));
    }
    uri_file_existed_ = fs::exists(options_.uri_file);
    const auto uri = uri_in_file();
    const bool is_of_this_election = uri && election_ && uri->identity == uri_.identity;
    // A revival dials only once the state has shown that the server is rdv's own, and so spares a busy one that is not.
    if (const auto other = uri && !is_of_this_election && !options_.revive ? server_at(*uri) : std::nullopt) {
        throw store::InUse(fmt::format("the URI file {} belongs to {}, which is serving; use that server, end it with "
                                       "`rdv stop`, or report to another file",
                                       in_quotes(options_.uri_file), *other));
    }
}

std::optional<Uri> Resources::open_state() {
    if (options_.state.empty()) {
        return std::nullopt;
    }
    const auto answers = [this](const std::string& uri) { return server_at(parse_uri(uri)).has_value(); };
    const auto on_claimed = [this](const std::vector<store::EarlierServer>& earlier) {
        if (options_.autostart) {
            refuse_endless_takeovers(earlier, options_.ports);
        }
        killed_server_ = killed_with_its_job(earlier);
    };
    const auto has_gone = [](const std::string& uri) { return refuses_connections(parse_uri(uri).addresses.front()); };
    const auto revives = options_.revive ? std::optional(uri_in_file().value_or(Uri{}).text()) : std::nullopt;
    store_ = store::open_file_store({options_.state, answers, options_.autostart, on_claimed, has_gone, revives});
    return load_state();
}

std::optional<Uri> Resources::load_state() {
    records_ = store_->load();
    const auto found = records_.find(server_key);
    if (found == records_.end()) {
        return std::nullopt;
    }
    const auto server = read_server_record(found->second);
    tls_key_ = server.tls_key();
    earlier_starts_ = server.starts();
    earlier_port_ = static_cast<std::uint16_t>(server.port());
    return parse_uri(server.uri());
}

void Resources::join_election() {
    const auto given = uri_;
    choose_keys(std::nullopt);
    election_ = std::make_unique<etcd::Election>(
        *options_.etcd,
        etcd::Election::Candidate{store::server_name(host_name(), ::getpid()), uri_.addresses, server_record()},
        [](const std::string& why) { spdlog::warn("waiting: {}", why); },
        [this] { loop_.post([this] { list_all_servers(); }); });
    const auto common = read_server_record(election_->keys());
    uri_ = parse_uri(common.uri());
    tls_key_ = common.tls_key();
    if ((!given.secret.empty() && given.secret != uri_.secret) ||
        (!given.identity.empty() && given.identity != uri_.identity) || (options_.tls && tls_key_.empty())) {
        throw std::runtime_error(
            fmt::format("the servers on {} share the first one's secret and TLS setting, and this one's "
                        "--secret-file or --tls differs; make it the same, or use another prefix",
                        in_quotes(options_.state)));
    }
    list_all_servers();
}

void Resources::list_all_servers() {
    auto addresses = election_->view().addresses;
    // Put loopback addresses last, because on any other host they lead to the wrong machine.
    std::stable_partition(addresses.begin(), addresses.end(),
                          [](const Address& address) { return !address.is_loopback(); });
    addresses.resize(std::min(addresses.size(), most_listed_addresses));
    if (addresses.empty() || std::exchange(uri_.addresses, addresses) == addresses || !is_reported_ ||
        !fs::is_regular_file(options_.uri_file)) {
        return;
    }
    try {
        report_uri();
    } catch (const std::exception& error) {
        spdlog::warn("{}", error.what());
    }
}

bool Resources::begin_term() {
    try {
        store_ = election_->open_store();
        if (store_) {
            load_state();
            store_uri();
        }
    } catch (const store::Deposed&) {
        store_.reset();
    }
    return store_ != nullptr;
}

void Resources::take_port() {
    const auto& wanted = options_.listen;
    const auto& ports = options_.ports;
    const auto any_free_port = [&] { return ports ? listen_in(wanted.host, *ports) : listen_on(wanted); };
    const std::uint16_t port = wanted.port != 0                           ? wanted.port
                               : !ports || ports->contains(earlier_port_) ? earlier_port_
                                                                          : 0;
    try {
        listener_ = port != 0 ? listen_on({wanted.host, port}) : any_free_port();
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::address_in_use) {
            throw;
        }
        if (wanted.port == 0) {
            listener_ = any_free_port();
            spdlog::warn("port {} is taken now, so the URI changes; clients that read the URI file will follow",
                         earlier_port_);
            return;
        }
        const auto other =
            server_at({.addresses = {{wanted.is_everywhere() ? "127.0.0.1" : wanted.host, wanted.port}}});
        throw store::InUse(fmt::format("port {} is in use by {}; end that, or choose another port in --listen",
                                       wanted.port, other.value_or("another program, or by an rdv-server with --tls")));
    }
}

void Resources::choose_addresses() {
    for (auto address : options_.advertise) {
        address.port = address.port != 0 ? address.port : listener_.address.port;
        uri_.addresses.push_back(address);
    }
    if (options_.advertise.empty() || !options_.interfaces.empty()) {
        std::ranges::copy(addresses_of(listener_.address, options_.interfaces), std::back_inserter(uri_.addresses));
    }
}

void Resources::choose_keys(const std::optional<Uri>& earlier) {
    if (uri_.identity.empty()) {
        uri_.identity = earlier ? earlier->identity : to_hex(random_bytes(Uri::identity_digits / 2));
    }
    if (uri_.secret.empty()) {
        uri_.secret = earlier ? earlier->secret : to_hex(random_bytes(Uri::secret_digits / 2));
    }
    // A state keeps its certificate even if the server is restarted without --tls, since the clients' URIs hold it.
    uri_.certificate = earlier ? earlier->certificate : "";
    if (uri_.certificate.empty() && (options_.tls || !accepts_ed25519())) {
        auto [der, key] = make_certificate();
        uri_.certificate = std::move(der);
        tls_key_ = std::move(key);
    }
}

std::string Resources::server_record() const {
    stored::Record record;
    auto& server = *record.mutable_server();
    server.set_uri(uri_.text());
    server.set_tls_key(tls_key_);
    server.set_starts(earlier_starts_ + 1);
    server.set_port(listener_.address.port);
    return record.SerializeAsString();
}

void Resources::store_uri() {
    if (store_) {
        store_->commit({{server_key, server_record()}});
        store_->announce(uri_.text());
    }
}

void Resources::report_uri() {
    const auto line = uri_.text() + "\n";
    if (options_.uri_descriptor) {
        if (!write_all(*options_.uri_descriptor, line)) {
            throw_errno("cannot report the URI");
        }
    } else if (fs::is_other(options_.uri_file)) {
        const Descriptor pipe(::open(options_.uri_file.c_str(), O_WRONLY | O_CLOEXEC));
        if (!pipe || !write_all(pipe.get(), line)) {
            throw_errno("cannot write to " + in_quotes(options_.uri_file));
        }
    } else if (uri_file_existed_ || !create_file(options_.uri_file, line)) {
        if (!uri_file_existed_) {
            // Another server has created the file since this one checked it at the start.
            check_uri_file();
        }
        replace_file(fs::weakly_canonical(options_.uri_file), line);
    }
    is_reported_ = true;
}

Certificate Resources::certificate() const {
    return requires_tls() ? Certificate{uri_.certificate, tls_key_} : certificate_from_secret(uri_.secret);
}

Descriptor Resources::listener() const {
    return Descriptor(::fcntl(listener_.socket.get(), F_DUPFD_CLOEXEC, 0));
}

void Resources::retire() {
    listener_.socket.reset();
    is_reported_ = false;
    if (store_) {
        store_->retire();
    }
    if (const auto reported = uri_in_file(); reported && reported->identity == uri_.identity) {
        std::error_code ignored;
        fs::remove(fs::weakly_canonical(options_.uri_file), ignored);
    }
}

} // namespace rdv::server
