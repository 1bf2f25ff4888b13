#include "launcher/pmix/pmix_process.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>

#include <fmt/core.h>
#include <pmix.h>
#include <pmix_server.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "launcher/placement/layout.h"
#include "launcher/pmix/pmix_server.h"
#include "process/process.pb.h"

namespace rdv::launch {
namespace {

using Infos = std::span<const pmix_info_t>;
using Event = wire::PmixEvent;
using Answer = wire::PmixOrder::Answer;
using OnAnswer = std::function<void(const Answer&)>;

/// The library's callbacks carry no pointer of ours, and come on its own thread.
struct LauncherLine {
    std::mutex mutex;
    Descriptor socket;
    std::uint64_t last_id = 0;
    std::map<std::uint64_t, OnAnswer> waiting;
};

LauncherLine& launcher_line() {
    static LauncherLine instance;
    return instance;
}

pmix_status_t send_event(Event event, OnAnswer on_answer = {}) {
    auto& line = launcher_line();
    const std::lock_guard lock(line.mutex);
    if (on_answer) {
        event.set_id(++line.last_id);
        line.waiting[event.id()] = std::move(on_answer);
    }
    write_all(line.socket.get(), to_frame(event));
    return PMIX_SUCCESS;
}

Event event_of(Event::Kind kind, const pmix_proc_t* caller = nullptr, const std::string& text = {}) {
    Event event;
    event.set_kind(kind);
    event.set_text(text);
    if (caller != nullptr) {
        event.set_rank(caller->rank);
    }
    return event;
}

Event event_about(Event::Kind kind, const pmix_proc_t* processes, std::size_t count) {
    auto event = event_of(kind);
    for (const auto& process : std::span(processes, count)) {
        auto& copy = *event.add_processes();
        copy.set_nspace(process.nspace);
        if (process.rank < PMIX_RANK_VALID) {
            copy.set_rank(process.rank);
        }
    }
    return event;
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
    void add(const char* key, InfoArray& nested) {
        const pmix_data_array_t array{PMIX_INFO, nested.size(), nested.data()};
        load(key, &array, PMIX_DATA_ARRAY);
    }
    void load(const char* key, const void* value, pmix_data_type_t type) {
        check(PMIx_Info_load(&infos_.emplace_back(), key, value, type), "hold a value");
    }

    [[nodiscard]] pmix_info_t* data() { return infos_.data(); }
    [[nodiscard]] std::size_t size() const { return infos_.size(); }

private:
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

pmix_proc_t process_of(const std::string& nspace, Rank rank) {
    pmix_proc_t process{};
    nspace.copy(process.nspace, PMIX_MAX_NSLEN);
    process.rank = rank;
    return process;
}

OnAnswer completion(pmix_op_cbfunc_t callback, void* context, pmix_status_t failure = PMIX_ERROR) {
    return [=](const Answer& answer) {
        if (callback != nullptr) {
            callback(answer.succeeded() ? PMIX_SUCCESS : failure, context);
        }
    };
}

OnAnswer completion(pmix_modex_cbfunc_t callback, void* context, pmix_status_t failure) {
    return [=](const Answer& answer) {
        if (!answer.succeeded() || answer.data().empty()) {
            callback(answer.succeeded() ? PMIX_SUCCESS : failure, nullptr, 0, context, nullptr, nullptr);
            return;
        }
        auto* lent = new std::string(answer.data());
        callback(
            PMIX_SUCCESS, lent->data(), lent->size(), context,
            [](void* returned) { delete static_cast<std::string*>(returned); }, lent);
    };
}

pmix_status_t on_connected(const pmix_proc_t* process, void* /*object*/, pmix_op_cbfunc_t /*callback*/,
                           void* /*context*/) {
    send_event(event_of(Event::CONNECTED, process));
    return PMIX_OPERATION_SUCCEEDED;
}

pmix_status_t on_finalized(const pmix_proc_t* process, void* /*object*/, pmix_op_cbfunc_t callback, void* context) {
    return send_event(event_of(Event::FINALIZED, process), completion(callback, context));
}

/// Is not answered: the rank is killed.
pmix_status_t on_abort(const pmix_proc_t* process, void* /*object*/, int status, const char* message,
                       pmix_proc_t* /*targets*/, std::size_t /*count*/, pmix_op_cbfunc_t /*callback*/,
                       void* /*context*/) {
    auto event = event_of(Event::ABORTED, process, message != nullptr ? message : "");
    event.set_number(status);
    return send_event(std::move(event));
}

pmix_status_t on_fence(const pmix_proc_t* processes, std::size_t count, const pmix_info_t* /*infos*/,
                       std::size_t /*info_count*/, char* data, std::size_t size, pmix_modex_cbfunc_t callback,
                       void* context) {
    const std::unique_ptr<char, decltype(&std::free)> owned(data, &std::free);
    auto event = event_about(Event::FENCE, processes, count);
    event.add_data(std::string(data, data + size));
    return send_event(std::move(event), completion(callback, context, PMIX_ERR_UNREACH));
}

pmix_status_t on_connect(const pmix_proc_t* processes, std::size_t count, const pmix_info_t* /*infos*/,
                         std::size_t /*info_count*/, pmix_op_cbfunc_t callback, void* context) {
    return send_event(event_about(Event::CONNECT, processes, count), completion(callback, context, PMIX_ERR_UNREACH));
}

pmix_status_t on_fetch(const pmix_proc_t* process, const pmix_info_t* /*infos*/, std::size_t /*info_count*/,
                       pmix_modex_cbfunc_t callback, void* context) {
    return send_event(event_about(Event::FETCH, process, 1), completion(callback, context, PMIX_ERR_NOT_FOUND));
}

pmix_status_t refuse(const pmix_proc_t* process, const char* what) {
    send_event(event_of(Event::REFUSED, process, what));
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

Event name_event(Event::Kind kind, const pmix_proc_t* process, const char* key, Infos infos) {
    auto event = event_of(kind, process, key);
    const auto* range = find(infos, PMIX_RANGE);
    event.set_is_private(range != nullptr && range->data.range == PMIX_RANGE_NAMESPACE);
    return event;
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
        return refuse(process, "PMIx_Publish of anything but one string or byte object");
    }
    const auto& data = items[0]->value.data;
    auto event = name_event(Event::PUBLISH, process, items[0]->key, {infos, count});
    event.set_is_text(items[0]->value.type == PMIX_STRING);
    event.add_data(event.is_text() ? std::string(data.string != nullptr ? data.string : "")
                                   : std::string(data.bo.bytes, data.bo.bytes + data.bo.size));
    event.set_number(static_cast<int>(persistence_of({infos, count})));
    return send_event(std::move(event), completion(callback, context, PMIX_ERR_DUPLICATE_KEY));
}

bool is_one_key(char** keys) {
    return keys != nullptr && keys[0] != nullptr && keys[1] == nullptr;
}

pmix_status_t on_lookup(const pmix_proc_t* process, char** keys, const pmix_info_t* infos, std::size_t count,
                        pmix_lookup_cbfunc_t callback, void* context) {
    if (!is_one_key(keys)) {
        return refuse(process, "PMIx_Lookup of several keys at once");
    }
    auto event = name_event(Event::LOOKUP, process, keys[0], {infos, count});
    event.set_number(find({infos, count}, PMIX_WAIT) != nullptr ? 1 : 0);
    return send_event(std::move(event),
                      [asker = *process, key = std::string(keys[0]), callback, context](const Answer& answer) {
                          if (!answer.succeeded()) {
                              callback(PMIX_ERR_NOT_FOUND, nullptr, 0, context);
                              return;
                          }
                          auto bytes = answer.data();
                          pmix_pdata_t found{};
                          found.proc = asker;
                          key.copy(found.key, PMIX_MAX_KEYLEN);
                          found.value.type = answer.is_text() ? PMIX_STRING : PMIX_BYTE_OBJECT;
                          if (answer.is_text()) {
                              found.value.data.string = bytes.data();
                          } else {
                              found.value.data.bo = {bytes.data(), bytes.size()};
                          }
                          callback(PMIX_SUCCESS, &found, 1, context);
                      });
}

pmix_status_t on_unpublish(const pmix_proc_t* process, char** keys, const pmix_info_t* infos, std::size_t count,
                           pmix_op_cbfunc_t callback, void* context) {
    if (!is_one_key(keys)) {
        return refuse(process, "PMIx_Unpublish of several keys at once");
    }
    return send_event(name_event(Event::UNPUBLISH, process, keys[0], {infos, count}),
                      completion(callback, context, PMIX_ERR_NOT_FOUND));
}

pmix_status_t on_spawn(const pmix_proc_t* process, const pmix_info_t* /*infos*/, std::size_t /*info_count*/,
                       const pmix_app_t* /*apps*/, std::size_t /*app_count*/, pmix_spawn_cbfunc_t /*callback*/,
                       void* /*context*/) {
    return refuse(process, "MPI_Comm_spawn");
}

/// Answers by the callback: an error that is returned reaches only the last local participant.
pmix_status_t on_group(pmix_group_operation_t /*operation*/, char* /*name*/, const pmix_proc_t* /*processes*/,
                       std::size_t /*count*/, const pmix_info_t* /*infos*/, std::size_t /*info_count*/,
                       pmix_info_cbfunc_t callback, void* context) {
    return send_event(event_of(Event::REFUSED, nullptr, "a communicator made from a group (MPI Sessions)"),
                      [callback, context](const Answer& /*answer*/) {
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

void start_library(const std::string& folder) {
    for (const auto& [name, value] : parse_variables(environ)) {
        if (name.starts_with("PMIX_") && belongs_to_a_launcher(name)) {
            ::unsetenv(name.c_str());
        }
    }
    // The one store that clients of every version share, and that needs no files.
    ::setenv("PMIX_MCA_gds", "hash", 1);
    // A step of one part is to report its wire-up too.
    ::setenv("PMIX_MCA_pmix_server_fence_localonly_opt", "0", 1);
    // The library crashes if the user has neither this nor an entry in passwd.
    ::setenv("HOME", folder.c_str(), /*replace=*/0);

    InfoArray settings;
    settings.add(PMIX_SERVER_TMPDIR, folder);
    settings.add(PMIX_SYSTEM_TMPDIR, folder);
    settings.add(PMIX_HOSTNAME, node_name(host_name()));
    // The hardware is then explored once, before the wait, instead of by each rank after it.
    settings.add(PMIX_SERVER_SHARE_TOPOLOGY, true);
    static auto functions = host_functions();
    check(PMIx_server_init(&functions, settings.data(), settings.size()), "start its server");
}

/// Once it is given anything about single ranks, the library no longer works out their places by itself.
void add_apps(const wire::PmixOrder::World& world, InfoArray& facts) {
    // Open MPI takes ranks with one node id for neighbours, so other worlds' ids lie beyond any of the own world.
    static std::uint32_t other_nodes = 1U << 24U;
    const auto first_node =
        world.local_size() > 0
            ? 0
            : std::exchange(other_nodes, other_nodes + static_cast<std::uint32_t>(world.part_sizes_size()));
    Rank rank = 0;
    for (auto node = first_node; const auto size : world.part_sizes()) {
        for (std::uint16_t local_rank = 0; local_rank < size; ++local_rank, ++rank) {
            const auto app = std::ranges::upper_bound(world.app_ends(), rank) - world.app_ends().begin();
            InfoArray process;
            process.load(PMIX_RANK, &rank, PMIX_PROC_RANK);
            process.add(PMIX_APPNUM, static_cast<std::uint32_t>(app));
            process.load(PMIX_LOCAL_RANK, &local_rank, PMIX_UINT16);
            process.load(PMIX_NODE_RANK, &local_rank, PMIX_UINT16);
            process.add(PMIX_NODEID, node);
            facts.add(PMIX_PROC_DATA, process);
        }
        ++node;
    }
}

void add_world(const wire::PmixOrder::World& world, const std::string& folder) {
    InfoArray facts;
    for (const char* key : {PMIX_JOB_SIZE, PMIX_UNIV_SIZE, PMIX_MAX_PROCS}) {
        facts.add(key, world.size());
    }
    facts.add(PMIX_JOB_NUM_APPS, static_cast<std::uint32_t>(std::max(world.app_ends_size(), 1)));
    facts.add(PMIX_JOBID, world.nspace());
    // Plain lists: PMIx_generate_regex reorders the hosts.
    facts.add(PMIX_NODE_MAP, world.node_map());
    facts.add(PMIX_PROC_MAP, world.proc_map());
    if (world.local_size() > 0) {
        facts.add(PMIX_LOCAL_PEERS, world.local_peers());
        facts.add(PMIX_LOCAL_SIZE, world.local_size());
        facts.add(PMIX_TMPDIR, folder);
        facts.add(PMIX_NSDIR, folder);
        facts.add(PMIX_TDIR_RMCLEAN, true);
    }
    add_apps(world, facts);
    if (world.oversubscribed()) {
        InfoArray node;
        node.add(PMIX_HOSTNAME, node_name(host_name()));
        node.add(PMIX_NODE_OVERSUBSCRIBED, true);
        facts.add(PMIX_NODE_INFO_ARRAY, node);
    }
    check(PMIx_server_register_nspace(process_of(world.nspace(), 0).nspace, static_cast<int>(world.local_size()),
                                      facts.data(), facts.size(), nullptr, nullptr),
          "register a world");
}

void add_ranks(const wire::PmixOrder::Ranks& ranks, Event result) {
    for (Rank rank = ranks.first(); rank < ranks.first() + ranks.count(); ++rank) {
        const auto process = process_of(ranks.nspace(), rank);
        check(PMIx_server_register_client(&process, ::geteuid(), ::getegid(), nullptr, nullptr, nullptr),
              "register a rank");
        char** entries = nullptr;
        check(PMIx_server_setup_fork(&process, &entries), "prepare a rank");
        auto& variables = *result.add_data();
        for (char** entry = entries; *entry != nullptr; ++entry) {
            variables.append(*entry) += '\0';
        }
        PMIX_ARGV_FREE(entries);
    }
    send_event(std::move(result));
}

void export_endpoints(const wire::PmixOrder::Ranks& ranks, Event result) {
    const auto process = process_of(ranks.nspace(), ranks.first());
    const auto on_data = [](pmix_status_t /*status*/, char* data, std::size_t size, void* context) {
        const std::unique_ptr<Event> waiting(static_cast<Event*>(context));
        waiting->add_data(std::string(data, data + size));
        send_event(*waiting);
    };
    check(PMIx_server_dmodex_request(&process, on_data, new Event(std::move(result))), "export a rank's endpoints");
}

void obey(const wire::PmixOrder& order, const std::string& folder) {
    Event result;
    result.set_id(order.id());
    if (order.has_add_world()) {
        add_world(order.add_world(), folder);
    } else if (order.has_add_ranks()) {
        add_ranks(order.add_ranks(), std::move(result));
    } else if (order.has_export_endpoints()) {
        export_endpoints(order.export_endpoints(), std::move(result));
    } else {
        std::unique_lock lock(launcher_line().mutex);
        const auto waiting = launcher_line().waiting.extract(order.id());
        lock.unlock();
        if (waiting) {
            waiting.mapped()(order.answer());
        }
    }
}

} // namespace

void run_pmix_process(const std::string& folder, ChildDescriptors descriptors) {
    ::prctl(PR_SET_NAME, "pmix-server");
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    raise_descriptor_limit();
    auto& socket = launcher_line().socket = std::move(descriptors.at(0));
    try {
        start_library(folder);
        std::string unread;
        std::array<char, 65536> piece{};
        for (ssize_t count = 0; (count = ::read(socket.get(), piece.data(), piece.size())) > 0;) {
            unread.append(piece.data(), static_cast<std::size_t>(count));
            for (wire::PmixOrder order; take_frame(unread, order);) {
                obey(order, folder);
            }
        }
    } catch (const std::exception& error) {
        send_event(event_of(Event::TROUBLE, nullptr, error.what()));
    }
    // The library is not finalized: that can hang when ranks have died, and the keeper removes its files anyway.
}

} // namespace rdv::launch
