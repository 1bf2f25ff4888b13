#include "client-lib/bridge/pmix_calls.h"

#include <algorithm>
#include <cstring>
#include <list>

#include "client-lib/bridge/open_mpi.h"
#include "client-lib/bridge/pmix_bridge.h"
#include "client-lib/bridge/pmix_values.h"
#include "client-lib/src/fabric_settings.h"
#include "client-lib/src/launch.h"
#include "client-lib/src/membership.h"
#include "support/spawn.h"
#include "support/text.h"

namespace rdv::bridge::calls {
namespace {

using client::Error;

constexpr const char* identity_key = "rdv.identity";
constexpr const char* launchers_name_key = "rdv.nspace";

/// The launcher's name for this job.
pmix_proc_t real_self{};
bool started_without_launcher = false;

PmixBridge& bridge() {
    return *PmixBridge::instance();
}

template <typename Characters> void set_text(Characters& target, std::string_view text) {
    std::ranges::fill(target, '\0');
    text.copy(target, sizeof target - 1);
}

/// Open MPI 4 passes some small enumerations as int.
std::optional<int> directive(Infos infos, std::string_view key) {
    const auto info = std::ranges::find_if(infos, [&](const pmix_info_t& entry) { return key == entry.key; });
    if (info == infos.end()) {
        return std::nullopt;
    }
    return info->value.type == PMIX_INT ? info->value.data.integer : info->value.data.uint8;
}

bool is_job_only(Infos infos) {
    return directive(infos, PMIX_RANGE) == PMIX_RANGE_NAMESPACE;
}

// ---- Names

bool is_other_job(const pmix_proc_t& proc) {
    return bridge().self().job != proc.nspace && std::strcmp(proc.nspace, real_self.nspace) != 0 &&
           ompi::is_random_namespace(proc.nspace, open_mpi::version());
}

/// Those of `procs` that the launcher knows, under its names.
std::vector<pmix_proc_t> known_to_launcher(Procs procs) {
    std::vector<pmix_proc_t> known;
    for (const auto& proc : procs) {
        if (!is_other_job(proc)) {
            known.push_back(for_launcher(proc));
        }
    }
    return known;
}

ProcessName name_of(const pmix_proc_t& proc) {
    return {proc.nspace, proc.rank > PMIX_RANK_VALID ? ProcessName::whole_job : proc.rank};
}

std::vector<ProcessName> names_of(Procs procs) {
    std::vector<ProcessName> names(procs.size());
    std::ranges::transform(procs, names.begin(), name_of);
    return names;
}

bool spans_jobs(Procs procs) {
    return std::ranges::any_of(procs, is_other_job);
}

/// Open MPI 4 names a job by a number, whose upper half stands for its mpirun.
bool shares_mpirun_4(const pmix_proc_t& proc) {
    const auto mpirun_of = [](std::string_view job) { return parse_integer(job).value_or(0) >> 16U; };
    if (!is_other_job(proc)) {
        return true;
    }
    const auto job = bridge().records().get(name_of(proc), launchers_name_key);
    return job && mpirun_of(content_of(*job)) == mpirun_of(real_self.nspace);
}

void refuse_across_jobs(Procs procs, const std::string& what) {
    if (spans_jobs(procs)) {
        throw Error(RDV_UNSUPPORTED, what + " does not work across separately launched jobs");
    }
}

// ---- Start-up

void check(pmix_status_t status, const char* function) {
    if (status != PMIX_SUCCESS) {
        throw Error(RDV_MPI, std::string("cannot agree on a job id: ") + function + " gave " + std::to_string(status) +
                                 ". Does every rank of this launch have librdvclient and RDV_URI?");
    }
}

/// A string or a scalar that the launcher holds.
std::string ask_launcher(const RealPmix& real, pmix_rank_t rank, const char* key) {
    auto proc = real_self;
    proc.rank = rank;
    pmix_value_t* value = nullptr;
    check(real.get(&proc, key, nullptr, 0, &value), "PMIx_Get");
    auto bytes = to_bytes(*value).value_or("");
    if (value->type == PMIX_STRING) {
        std::free(value->data.string);
    }
    std::free(value);
    return bytes;
}

std::string new_namespace() {
    std::uint32_t random = 0;
    std::memcpy(&random, random_bytes(sizeof random).data(), sizeof random);
    return ompi::random_namespace(random, open_mpi::version());
}

/// Gives all ranks the `identity` of rank 0.
std::string share_identity(const RealPmix& real, std::string identity) {
    if (real_self.rank == 0) {
        pmix_value_t value{};
        value.type = PMIX_STRING;
        value.data.string = identity.data();
        check(real.put(PMIX_GLOBAL, identity_key, &value), "PMIx_Put");
    }
    check(real.commit(), "PMIx_Commit");
    pmix_info_t collect{};
    set_text(collect.key, PMIX_COLLECT_DATA);
    collect.value.type = PMIX_BOOL;
    collect.value.data.flag = true;
    check(real.fence(nullptr, 0, &collect, 1), "PMIx_Fence");
    return real_self.rank == 0 ? identity : content_of(ask_launcher(real, 0, identity_key));
}

PmixBridge* make_bridge(const RealPmix& real, const pmix_proc_t& self, bool has_launcher) {
    real_self = self;
    started_without_launcher = !has_launcher;
    const auto size = has_launcher ? to_value(ask_launcher(real, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)).data.uint32 : 1;
    auto identity = new_namespace() + " " + std::to_string(random_id());
    if (size > 1) {
        identity = share_identity(real, identity);
    }
    const auto words = split(identity, ' ');
    open_mpi::allow_other_launches();
    auto* made = new PmixBridge({std::string(words.at(0)), self.rank}, size, std::string(words.at(1)));
    made->records().put(PMIX_HOSTNAME, string_bytes(host_name()));
    made->records().put(launchers_name_key, string_bytes(real_self.nspace));
    return made;
}

/// To spawn, a singleton of Open MPI 5 starts a launcher. That accepts the process only under the namespace that Open
/// MPI knows, which is the bridge's.
void rename_self_in_pmix() {
    if (open_mpi::rename_pmix_client(real_self.nspace, bridge().self().job)) {
        set_text(real_self.nspace, bridge().self().job);
    }
}

/// A spawned program connects back to its parent, so it needs the bridge too.
std::vector<std::string> environment_with_bridge(char** given) {
    auto preload = environment("LD_PRELOAD").value_or("");
    for (char** entry = given; entry != nullptr && *entry != nullptr; ++entry) {
        if (const std::string_view variable(*entry); variable.starts_with("LD_PRELOAD=")) {
            preload = variable.substr(variable.find('=') + 1);
        }
    }
    return with_variables(
        given, {{"RDV_URI", client::resolve_uri()}, {"LD_PRELOAD", preload + ":" + client::library_path().string()}});
}

} // namespace

pmix_proc_t for_launcher(pmix_proc_t proc) {
    if (bridge().self().job == proc.nspace) {
        set_text(proc.nspace, real_self.nspace);
    }
    return proc;
}

pmix_proc_t for_program(pmix_proc_t proc) {
    if (std::strcmp(proc.nspace, real_self.nspace) == 0) {
        set_text(proc.nspace, bridge().self().job);
    } else if (const auto job = bridge().records().job_with(launchers_name_key, string_bytes(proc.nspace))) {
        set_text(proc.nspace, *job); // A parent or a child, by MPI_Comm_spawn.
    }
    return proc;
}

pmix_status_t init(const RealPmix& real, pmix_proc_t* self, pmix_info_t* info, size_t ninfo) {
    if (started_without_launcher && directive({info, ninfo}, PMIX_SERVER_URI)) {
        rename_self_in_pmix();
    }
    const auto status = real.init(self, info, ninfo);
    // Open MPI 5 goes on as a singleton if it finds no launcher.
    if (self == nullptr || (status != PMIX_SUCCESS && status != PMIX_ERR_UNREACH) || !open_mpi::is_loaded()) {
        return status;
    }
    if (!PmixBridge::saw_initialization()) {
        const bool wanted = environment("RDV_URI") && !environment("RDV_GROUP");
        if (wanted) {
            // An interpreter loads this library before Open MPI, whose version is therefore known only now.
            const auto* version = open_mpi::symbol<const char>("ompi_version_string");
            client::apply_fabric_settings(version != nullptr ? version : "");
        }
        PmixBridge::install(wanted ? make_bridge(real, *self, status == PMIX_SUCCESS) : nullptr);
    }
    if (PmixBridge::instance() != nullptr) {
        set_text(self->nspace, bridge().self().job);
    }
    return status;
}

pmix_status_t put(const RealPmix& real, pmix_scope_t scope, const char* key, pmix_value_t* value) {
    if (key != nullptr && value != nullptr && (scope == PMIX_REMOTE || scope == PMIX_GLOBAL)) {
        if (auto bytes = to_bytes(*value)) {
            bridge().records().put(key, std::move(*bytes));
        }
    }
    return real.put(scope, key, value);
}

pmix_status_t get(const RealPmix& real, const pmix_proc_t* proc, const char* key, const pmix_info_t* info, size_t ninfo,
                  pmix_value_t** value) {
    if (proc == nullptr) {
        return real.get(proc, key, info, ninfo, value);
    }
    const bool wants_node = key != nullptr && std::string_view(key) == PMIX_NODEID && proc->rank <= PMIX_RANK_VALID;
    // A singleton has no launcher to number its host.
    if (wants_node && (is_other_job(*proc) || (started_without_launcher && bridge().self().job == proc->nspace))) {
        *value = to_new_value(number_bytes(is_other_job(*proc) ? bridge().records().node_of(name_of(*proc)) : 0));
        return PMIX_SUCCESS;
    }
    if (!is_other_job(*proc)) {
        const auto known = for_launcher(*proc);
        return real.get(&known, key, info, ninfo, value);
    }
    const auto bytes = key != nullptr ? bridge().records().get(name_of(*proc), key) : std::nullopt;
    if (!bytes) {
        return PMIX_ERR_NOT_FOUND;
    }
    *value = to_new_value(*bytes);
    return PMIX_SUCCESS;
}

pmix_status_t store_internal(const RealPmix& real, const pmix_proc_t* proc, const char* key, pmix_value_t* value) {
    if (proc == nullptr) {
        return real.store_internal(proc, key, value);
    }
    if (!is_other_job(*proc)) {
        const auto known = for_launcher(*proc);
        return real.store_internal(&known, key, value);
    }
    if (auto bytes = to_bytes(*value)) {
        bridge().records().store_internal(name_of(*proc), key, std::move(*bytes));
    }
    return PMIX_SUCCESS;
}

pmix_status_t publish(const RealPmix& /*real*/, const pmix_info_t* info, size_t ninfo) {
    const Infos infos(info, ninfo);
    const auto persistence = directive(infos, PMIX_PERSISTENCE);
    for (const auto& entry : infos) {
        if (std::string_view(entry.key) == PMIX_PERSISTENCE || std::string_view(entry.key) == PMIX_RANGE) {
            continue;
        }
        if (auto bytes = to_bytes(entry.value);
            bytes && persistence == PMIX_PERSIST_FIRST_READ && bridge().defer_publish(entry.key, std::move(*bytes))) {
            continue;
        }
        if (entry.value.type == PMIX_STRING && entry.value.data.string != nullptr) {
            bridge().publish(entry.key, entry.value.data.string, is_job_only(infos), persistence == PMIX_PERSIST_INDEF);
        } else {
            throw Error(RDV_UNSUPPORTED, "only text can be published, which " + in_quotes(entry.key) + " is not");
        }
    }
    return PMIX_SUCCESS;
}

pmix_status_t lookup(const RealPmix& /*real*/, pmix_pdata_t* data, size_t ndata, const pmix_info_t* info,
                     size_t ninfo) {
    const Infos infos(info, ninfo);
    const bool wait = directive(infos, PMIX_WAIT).has_value();
    for (auto& wanted : std::span(data, ndata)) {
        const auto swapped = wait ? bridge().swap_for(wanted.key) : std::nullopt;
        wanted.value =
            to_value(swapped ? *swapped : string_bytes(bridge().lookup(wanted.key, is_job_only(infos), wait)));
        set_text(wanted.proc.nspace, bridge().self().job);
        wanted.proc.rank = bridge().self().rank;
    }
    return PMIX_SUCCESS;
}

pmix_status_t unpublish(const RealPmix& /*real*/, char** keys, const pmix_info_t* info, size_t ninfo) {
    for (; keys != nullptr && *keys != nullptr; ++keys) {
        bridge().unpublish(*keys, is_job_only({info, ninfo}));
    }
    return PMIX_SUCCESS;
}

pmix_status_t connect(const RealPmix& /*real*/, const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* /*info*/,
                      size_t /*ninfo*/) {
    bridge().connect(names_of({procs, nprocs}));
    return PMIX_SUCCESS;
}

pmix_status_t fence(const RealPmix& real, const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* info,
                    size_t ninfo) {
    if (spans_jobs({procs, nprocs})) {
        // Open MPI 4's MPI_Comm_disconnect waits only among the jobs of one mpirun. Programs rely on that, and call it
        // on one side alone.
        if (open_mpi::version() != ompi::Version::v4 || std::ranges::all_of(Procs(procs, nprocs), shares_mpirun_4)) {
            bridge().disconnect(names_of({procs, nprocs}));
        }
        return PMIX_SUCCESS;
    }
    const auto known = known_to_launcher(Procs(procs, nprocs));
    return real.fence(known.data(), known.size(), info, ninfo);
}

pmix_status_t fence_nb(const RealPmix& real, const pmix_proc_t* procs, size_t nprocs, const pmix_info_t* info,
                       size_t ninfo, pmix_op_cbfunc_t done, void* context) {
    refuse_across_jobs({procs, nprocs}, "PMIx_Fence_nb");
    const auto known = known_to_launcher(Procs(procs, nprocs));
    return real.fence_nb(known.data(), known.size(), info, ninfo, done, context);
}

pmix_status_t spawn(const RealPmix& real, const pmix_info_t* info, size_t ninfo, const pmix_app_t* apps, size_t napps,
                    char* job) {
    std::vector<pmix_app_t> bridged(apps, apps + napps);
    std::list<client::ExecArray> environments;
    for (auto& app : bridged) {
        app.env = environments.emplace_back(environment_with_bridge(app.env)).pointers();
    }
    return real.spawn(info, ninfo, bridged.data(), bridged.size(), job);
}

pmix_status_t abort(const RealPmix& real, int status, const char* message, pmix_proc_t* procs, size_t nprocs) {
    // Open MPI 5 aborts like this when a peer's socket closes, before rdv knows, and without naming the peer.
    constexpr int mpi_err_unknown = 14;
    if (status == mpi_err_unknown) {
        client::wait_for_failure_report();
    }
    auto known = known_to_launcher(Procs(procs, nprocs));
    return real.abort(status, message, known.data(), known.size());
}

pmix_status_t group_construct(const RealPmix& real, const char* group, const pmix_proc_t* procs, size_t nprocs,
                              const pmix_info_t* info, size_t ninfo, pmix_info_t** results, size_t* nresults) {
    refuse_across_jobs({procs, nprocs}, "MPI_Comm_create_from_group");
    const auto known = known_to_launcher(Procs(procs, nprocs));
    return real.group_construct(group, known.data(), known.size(), info, ninfo, results, nresults);
}

} // namespace rdv::bridge::calls
