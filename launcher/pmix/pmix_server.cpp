#include "launcher/pmix/pmix_server.h"

#include <cstdlib>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>

#include <fmt/core.h>
#include <pmix.h>
#include <pmix_server.h>
#include <unistd.h>

#include "launcher/namespaces.h"

namespace rdv::launch {
namespace {

using Infos = std::span<const pmix_info_t>;

/// The library's callbacks carry no pointer of ours, and may come until the process has exited.
struct Destination {
    std::mutex mutex;
    EventLoop* loop = nullptr;
    PmixHost* host = nullptr;
};

Destination& destination() {
    static Destination instance;
    return instance;
}

pmix_status_t hand_over(std::function<void(PmixHost&)> work) {
    const std::lock_guard lock(destination().mutex);
    if (destination().loop != nullptr) {
        destination().loop->post([work = std::move(work)] { work(*destination().host); });
    }
    return PMIX_SUCCESS;
}

void check(pmix_status_t status, std::string_view what) {
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED) {
        throw std::runtime_error(fmt::format("the PMIx library cannot {}: {}", what, PMIx_Error_string(status)));
    }
}

/// An array of pmix_info_t that owns copies of its values.
class InfoArray {
public:
    InfoArray() = default;
    InfoArray(const InfoArray&) = delete;
    InfoArray& operator=(const InfoArray&) = delete;
    ~InfoArray() {
        for (auto& info : infos_) {
            PMIx_Value_destruct(&info.value);
        }
    }

    void add(const char* key, const std::string& text) { load(key, text.c_str(), PMIX_STRING); }
    void add(const char* key, std::uint32_t number) { load(key, &number, PMIX_UINT32); }
    void add(const char* key, bool flag) { load(key, &flag, PMIX_BOOL); }
    [[nodiscard]] pmix_info_t* data() { return infos_.data(); }
    [[nodiscard]] std::size_t size() const { return infos_.size(); }

private:
    void load(const char* key, const void* value, pmix_data_type_t type) {
        check(PMIx_Info_load(&infos_.emplace_back(), key, value, type), "hold a value");
    }

    std::vector<pmix_info_t> infos_;
};

const pmix_value_t* find(Infos infos, std::string_view key) {
    for (const auto& info : infos) {
        if (key == info.key) {
            return &info.value;
        }
    }
    return nullptr;
}

pmix_proc_t process_of(std::uint64_t group_id, Rank rank) {
    pmix_proc_t process{};
    namespace_of(group_id).copy(process.nspace, PMIX_MAX_NSLEN);
    process.rank = rank;
    return process;
}

std::vector<PmixProcess> copy_processes(const pmix_proc_t* processes, std::size_t count) {
    std::vector<PmixProcess> copies;
    for (const auto& process : std::span(processes, count)) {
        copies.push_back({process.nspace, process.rank < PMIX_RANK_VALID ? std::optional(process.rank) : std::nullopt});
    }
    return copies;
}

PmixHost::OnDone completion(pmix_op_cbfunc_t callback, void* context, pmix_status_t failure = PMIX_ERROR) {
    return [=](bool succeeded) {
        if (callback != nullptr) {
            callback(succeeded ? PMIX_SUCCESS : failure, context);
        }
    };
}

PmixHost::OnData completion(pmix_modex_cbfunc_t callback, void* context, pmix_status_t failure) {
    return [=](std::optional<std::string> data) {
        if (!data || data->empty()) {
            callback(data ? PMIX_SUCCESS : failure, nullptr, 0, context, nullptr, nullptr);
            return;
        }
        auto* lent = new std::string(std::move(*data));
        callback(
            PMIX_SUCCESS, lent->data(), lent->size(), context,
            [](void* returned) { delete static_cast<std::string*>(returned); }, lent);
    };
}

pmix_status_t on_connected(const pmix_proc_t* process, void* /*object*/, pmix_op_cbfunc_t /*callback*/,
                           void* /*context*/) {
    hand_over([rank = process->rank](PmixHost& host) { host.connected(rank); });
    return PMIX_OPERATION_SUCCEEDED;
}

pmix_status_t on_finalized(const pmix_proc_t* process, void* /*object*/, pmix_op_cbfunc_t callback, void* context) {
    return hand_over([rank = process->rank, done = completion(callback, context)](PmixHost& host) {
        host.finalized(rank);
        done(true);
    });
}

/// Is not answered: the rank is killed.
pmix_status_t on_abort(const pmix_proc_t* process, void* /*object*/, int status, const char* message,
                       pmix_proc_t* /*targets*/, std::size_t /*count*/, pmix_op_cbfunc_t /*callback*/,
                       void* /*context*/) {
    return hand_over([rank = process->rank, status, text = std::string(message != nullptr ? message : "")](
                         PmixHost& host) { host.aborted(rank, status, text); });
}

pmix_status_t on_fence(const pmix_proc_t* processes, std::size_t count, const pmix_info_t* /*infos*/,
                       std::size_t /*info_count*/, char* data, std::size_t size, pmix_modex_cbfunc_t callback,
                       void* context) {
    const std::unique_ptr<char, decltype(&std::free)> owned(data, &std::free);
    return hand_over([participants = copy_processes(processes, count), bytes = std::string(data, data + size),
                      done = completion(callback, context, PMIX_ERR_UNREACH)](PmixHost& host) {
        host.fence(participants, bytes, done);
    });
}

pmix_status_t on_connect(const pmix_proc_t* processes, std::size_t count, const pmix_info_t* /*infos*/,
                         std::size_t /*info_count*/, pmix_op_cbfunc_t callback, void* context) {
    return hand_over(
        [participants = copy_processes(processes, count),
         done = completion(callback, context, PMIX_ERR_UNREACH)](PmixHost& host) { host.connect(participants, done); });
}

pmix_status_t on_fetch(const pmix_proc_t* process, const pmix_info_t* /*infos*/, std::size_t /*info_count*/,
                       pmix_modex_cbfunc_t callback, void* context) {
    return hand_over(
        [wanted = copy_processes(process, 1).front(),
         done = completion(callback, context, PMIX_ERR_NOT_FOUND)](PmixHost& host) { host.fetch(wanted, done); });
}

pmix_status_t refuse(std::optional<Rank> rank, const char* what) {
    hand_over([rank, what](PmixHost& host) { host.refused(rank, what); });
    return PMIX_ERR_NOT_SUPPORTED;
}

PmixHost::Persistence persistence_of(Infos infos) {
    const auto* wish = find(infos, PMIX_PERSISTENCE);
    if (wish != nullptr && wish->data.persist == PMIX_PERSIST_FIRST_READ) {
        return PmixHost::Persistence::until_read;
    }
    return wish != nullptr && wish->data.persist == PMIX_PERSIST_INDEF ? PmixHost::Persistence::for_ever
                                                                       : PmixHost::Persistence::with_job;
}

/// Keeps a name to the publisher's own group if it asks for that.
std::string scoped(const char* key, const pmix_proc_t& process, Infos infos) {
    const auto* range = find(infos, PMIX_RANGE);
    const bool is_private = range != nullptr && range->data.range == PMIX_RANGE_NAMESPACE;
    return is_private ? fmt::format("rdv/private/{}/{}", process.nspace, key) : key;
}

pmix_status_t on_publish(const pmix_proc_t* process, const pmix_info_t* infos, std::size_t count,
                         pmix_op_cbfunc_t callback, void* context) {
    std::vector<const pmix_info_t*> items;
    for (const auto& info : Infos(infos, count)) {
        if (!std::string_view(info.key).starts_with("pmix.")) {
            items.push_back(&info);
        }
    }
    if (items.size() != 1 || (items[0]->value.type != PMIX_STRING && items[0]->value.type != PMIX_BYTE_OBJECT)) {
        return refuse(process->rank, "PMIx_Publish of anything but one string or byte object");
    }
    const auto& data = items[0]->value.data;
    const PmixValue value = items[0]->value.type == PMIX_STRING
                                ? PmixValue{data.string != nullptr ? data.string : "", true}
                                : PmixValue{{data.bo.bytes, data.bo.bytes + data.bo.size}, false};
    return hand_over([rank = process->rank, key = scoped(items[0]->key, *process, {infos, count}), value,
                      persistence = persistence_of({infos, count}),
                      done = completion(callback, context, PMIX_ERR_DUPLICATE_KEY)](PmixHost& host) {
        host.publish(rank, key, value, persistence, done);
    });
}

bool is_one_key(char** keys) {
    return keys != nullptr && keys[0] != nullptr && keys[1] == nullptr;
}

pmix_status_t on_lookup(const pmix_proc_t* process, char** keys, const pmix_info_t* infos, std::size_t count,
                        pmix_lookup_cbfunc_t callback, void* context) {
    if (!is_one_key(keys)) {
        return refuse(process->rank, "PMIx_Lookup of several keys at once");
    }
    const std::string key = keys[0];
    auto done = [asker = *process, key, callback, context](std::optional<PmixValue> value) {
        if (!value) {
            callback(PMIX_ERR_NOT_FOUND, nullptr, 0, context);
            return;
        }
        pmix_pdata_t found{};
        found.proc = asker;
        key.copy(found.key, PMIX_MAX_KEYLEN);
        found.value.type = value->is_text ? PMIX_STRING : PMIX_BYTE_OBJECT;
        if (value->is_text) {
            found.value.data.string = value->bytes.data();
        } else {
            found.value.data.bo = {value->bytes.data(), value->bytes.size()};
        }
        callback(PMIX_SUCCESS, &found, 1, context);
    };
    return hand_over([rank = process->rank, name = scoped(keys[0], *process, {infos, count}),
                      wait = find({infos, count}, PMIX_WAIT) != nullptr,
                      done](PmixHost& host) { host.lookup(rank, name, wait, done); });
}

pmix_status_t on_unpublish(const pmix_proc_t* process, char** keys, const pmix_info_t* infos, std::size_t count,
                           pmix_op_cbfunc_t callback, void* context) {
    if (!is_one_key(keys)) {
        return refuse(process->rank, "PMIx_Unpublish of several keys at once");
    }
    return hand_over(
        [key = scoped(keys[0], *process, {infos, count}),
         done = completion(callback, context, PMIX_ERR_NOT_FOUND)](PmixHost& host) { host.unpublish(key, done); });
}

pmix_status_t on_spawn(const pmix_proc_t* process, const pmix_info_t* /*infos*/, std::size_t /*info_count*/,
                       const pmix_app_t* /*apps*/, std::size_t /*app_count*/, pmix_spawn_cbfunc_t /*callback*/,
                       void* /*context*/) {
    return refuse(process->rank, "MPI_Comm_spawn");
}

/// Answers by the callback: an error that is returned reaches only the last local participant.
pmix_status_t on_group(pmix_group_operation_t /*operation*/, char* /*name*/, const pmix_proc_t* /*processes*/,
                       std::size_t /*count*/, const pmix_info_t* /*infos*/, std::size_t /*info_count*/,
                       pmix_info_cbfunc_t callback, void* context) {
    return hand_over([callback, context](PmixHost& host) {
        host.refused(std::nullopt, "a communicator made from a group (MPI Sessions)");
        callback(PMIX_ERR_NOT_SUPPORTED, nullptr, 0, context, nullptr, nullptr);
    });
}

pmix_server_module_t host_functions() {
    pmix_server_module_t functions{};
    functions.client_connected = on_connected;
    functions.client_finalized = on_finalized;
    functions.abort = on_abort;
    functions.fence_nb = on_fence;
    functions.direct_modex = on_fetch;
    functions.publish = on_publish;
    functions.lookup = on_lookup;
    functions.unpublish = on_unpublish;
    functions.spawn = on_spawn;
    functions.connect = on_connect;
    // Both are a barrier among processes that know each other.
    functions.disconnect = on_connect;
    functions.group = on_group;
    return functions;
}

void prepare_environment() {
    for (const auto& [name, value] : parse_variables(environ)) {
        if (name.starts_with("PMIX_") && belongs_to_a_launcher(name)) {
            ::unsetenv(name.c_str());
        }
    }
    // The one store that clients of every version share, and that needs no files.
    ::setenv("PMIX_MCA_gds", "hash", 1);
    // A group of one job is to report its wire-up too.
    ::setenv("PMIX_MCA_pmix_server_fence_localonly_opt", "0", 1);
}

} // namespace

PmixServer::PmixServer(EventLoop& loop, std::filesystem::path folder) : folder_(std::move(folder)) {
    prepare_environment();
    destination().loop = &loop;
    InfoArray settings;
    settings.add(PMIX_SERVER_TMPDIR, folder_.string());
    settings.add(PMIX_SYSTEM_TMPDIR, folder_.string());
    settings.add(PMIX_HOSTNAME, node_name(host_name()));
    // The hardware is then explored once, before the wait, instead of by each rank after it.
    settings.add(PMIX_SERVER_SHARE_TOPOLOGY, true);
    static auto functions = host_functions();
    check(PMIx_server_init(&functions, settings.data(), settings.size()), "start its server");
}

PmixServer::~PmixServer() {
    const std::lock_guard lock(destination().mutex);
    destination().loop = nullptr;
}

void PmixServer::serve(PmixHost& host) {
    destination().host = &host;
}

void PmixServer::add_world(std::uint64_t group_id, const Layout& layout, const std::vector<std::string>& hosts,
                           std::optional<std::uint32_t> own_job) {
    InfoArray facts;
    for (const char* key : {PMIX_JOB_SIZE, PMIX_UNIV_SIZE, PMIX_MAX_PROCS}) {
        facts.add(key, layout.size());
    }
    facts.add(PMIX_JOB_NUM_APPS, std::uint32_t{1});
    facts.add(PMIX_JOBID, namespace_of(group_id));
    // Plain lists: PMIx_generate_regex reorders the hosts.
    facts.add(PMIX_NODE_MAP, node_map(hosts, own_job, world_name(group_id)));
    facts.add(PMIX_PROC_MAP, layout.proc_map());
    if (own_job) {
        facts.add(PMIX_LOCAL_PEERS, layout.rank_list(*own_job));
        facts.add(PMIX_LOCAL_SIZE, layout.ranks(*own_job));
        facts.add(PMIX_TMPDIR, folder_.string());
        facts.add(PMIX_NSDIR, folder_.string());
        facts.add(PMIX_TDIR_RMCLEAN, true);
    }
    check(PMIx_server_register_nspace(process_of(group_id, 0).nspace,
                                      own_job ? static_cast<int>(layout.ranks(*own_job)) : 0, facts.data(),
                                      facts.size(), nullptr, nullptr),
          "register a world");
}

Variables PmixServer::add_rank(std::uint64_t group_id, Rank rank) {
    const auto process = process_of(group_id, rank);
    check(PMIx_server_register_client(&process, ::geteuid(), ::getegid(), nullptr, nullptr, nullptr),
          "register a rank");
    char** entries = nullptr;
    check(PMIx_server_setup_fork(&process, &entries), "prepare a rank");
    auto variables = parse_variables(entries);
    PMIX_ARGV_FREE(entries);
    return variables;
}

void PmixServer::export_endpoints(std::uint64_t group_id, Rank rank, std::function<void(std::string)> done) {
    using Done = decltype(done);
    const auto process = process_of(group_id, rank);
    const auto on_data = [](pmix_status_t /*status*/, char* data, std::size_t size, void* context) {
        const std::unique_ptr<Done> waiting(static_cast<Done*>(context));
        hand_over([answer = *waiting, bytes = std::string(data, data + size)](PmixHost& /*host*/) { answer(bytes); });
    };
    check(PMIx_server_dmodex_request(&process, on_data, new Done(std::move(done))), "export a rank's endpoints");
}

} // namespace rdv::launch
