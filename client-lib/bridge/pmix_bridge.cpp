#include "client-lib/bridge/pmix_bridge.h"

#include <algorithm>
#include <atomic>
#include <set>

#include "client-lib/bridge/open_mpi.h"
#include "client-lib/src/options.h"
#include "client-lib/src/pairing.h"
#include "support/fields.h"
#include "support/text.h"

namespace rdv::bridge {
namespace {

using namespace client;
using namespace std::chrono_literals;

/// How long a disconnect waits before it doubts that the server is there, and then for its answer.
constexpr auto server_check = 3s;

std::atomic<bool> initialized = false;
std::atomic<PmixBridge*> active_bridge = nullptr;

thread_local const Arrangement* arranged = nullptr;
/// From this thread's pairing on a port to the connect that follows it.
thread_local std::optional<LeaseId> latest_peer_root;

/// Peers may need this process's pending sends, or a connection to it, so Open MPI is kept going.
Waiting with_progress(Waiting waiting) {
    waiting.poll = [] {
        open_mpi::make_progress();
        return false;
    };
    return waiting;
}

Waiting users_waiting() {
    return with_progress(Options(nullptr).waiting());
}

Waiting waiting_among_peers() {
    auto waiting = arranged != nullptr ? arranged->waiting : Options(nullptr).waiting().among_present_peers();
    waiting.audible = false;
    return with_progress(waiting);
}

std::string claim_name(const std::string& job) {
    return "rdv/job/" + open_mpi::job_id(job);
}

std::string record_name(const ProcessName& process) {
    return "rdv/rank/" + process.job + "/" + std::to_string(process.rank);
}

std::string place_of(const std::string& own_key, const std::string& wanted_key) {
    return "rdv/port/" + std::min(own_key, wanted_key);
}

std::string digest_of(const std::vector<ProcessName>& members) {
    FieldWriter fields;
    for (const auto& member : members) {
        fields.text(member.job).number(member.rank);
    }
    return fingerprint(fields.bytes());
}

bool server_answers(AgentClient& agent) {
    try {
        agent.call(operation::lookup("rdv/nothing"), with_progress({.timeout = server_check}));
    } catch (const Error& error) {
        return error.status() == RDV_NOT_FOUND;
    }
    return true;
}

/// Runs `action` on the name that all jobs share, and if that is not there, on the job's own.
template <typename Action>
auto on_shared_or_private(const std::string& shared, const std::string& own, bool job_only, const Action& action) {
    try {
        if (!job_only) {
            return action(shared);
        }
    } catch (const Error& error) {
        if (error.status() != RDV_NOT_FOUND) {
            throw;
        }
    }
    return action(own);
}

} // namespace

bool saw_initialization() {
    return initialized;
}

ArrangedMeeting::ArrangedMeeting(Arrangement arrangement) : arrangement_(std::move(arrangement)) {
    arranged = &arrangement_;
}

ArrangedMeeting::~ArrangedMeeting() {
    arranged = nullptr;
}

StandIn::StandIn(const std::string& port, Answer answer) : key_prefix_(port + ":") {
    const std::lock_guard lock(PmixBridge::active()->mutex_);
    PmixBridge::active()->stand_ins_.emplace(key_prefix_, std::move(answer));
}

StandIn::~StandIn() {
    const std::lock_guard lock(PmixBridge::active()->mutex_);
    PmixBridge::active()->stand_ins_.erase(key_prefix_);
}

PmixBridge* PmixBridge::active() {
    return active_bridge;
}

void PmixBridge::note_initialization() {
    initialized = true;
}

void PmixBridge::activate(ProcessName self, std::uint32_t job_size, std::string nonce) {
    active_bridge = new PmixBridge(std::move(self), job_size, std::move(nonce));
}

PmixBridge::PmixBridge(ProcessName self, std::uint32_t job_size, std::string nonce)
    : self_(std::move(self)), job_size_(job_size), nonce_(std::move(nonce)) {}

std::string PmixBridge::job_id() const {
    return open_mpi::job_id(self_.job);
}

void PmixBridge::claim_job_id(const Waiting& waiting) const {
    const auto agent = AgentClient::of_process();
    const auto claim = FieldWriter().number(job_size_).text(nonce_).bytes();
    auto steady = waiting;
    steady.purpose.clear();
    for (bool publishing = true;; publishing = !publishing) {
        try {
            const auto name = claim_name(self_.job);
            const auto reply =
                agent->call(publishing ? operation::publish(name, claim) : operation::lookup(name), steady);
            if (publishing || reply.value == claim) {
                return;
            }
            throw Error(RDV_MISMATCH, "another job has drawn the same Open MPI job id, " + job_id() +
                                          ", so the two cannot be told apart: start this job again");
        } catch (const Error& error) {
            if (error.status() != (publishing ? RDV_EXISTS : RDV_NOT_FOUND)) {
                throw;
            }
        }
    }
}

void PmixBridge::put(const std::string& key, std::string value) {
    const std::lock_guard lock(mutex_);
    own_values_[key] = std::move(value);
}

void PmixBridge::note(const ProcessName& process, const std::string& key, std::string value) {
    const std::lock_guard lock(mutex_);
    notes_[process][key] = std::move(value);
}

std::optional<std::string> PmixBridge::get(const ProcessName& process, const std::string& key) {
    std::unique_lock lock(mutex_);
    if (const auto notes = notes_.find(process); notes != notes_.end() && notes->second.contains(key)) {
        return notes->second[key];
    }
    if (process.rank == ProcessName::whole_job) {
        return std::nullopt;
    }
    if (!records_.contains(process)) {
        // Met through MPI_Intercomm_create, which brings the other process here too. Open MPI may hold
        // its locks, so it is not asked to make progress.
        lock.unlock();
        introduce_self();
        learn(process,
              AgentClient::of_process()->call(operation::lookup(record_name(process), true), {.timeout = 5min}).value);
        lock.lock();
    }
    const auto& values = records_[process].values;
    const auto value = values.find(key);
    return value != values.end() ? std::optional(value->second) : std::nullopt;
}

std::string PmixBridge::introduce_self() {
    const auto agent = AgentClient::of_process();
    FieldWriter record;
    record.number(agent->lease());
    std::unique_lock lock(mutex_);
    for (const auto& [key, value] : own_values_) {
        record.text(key).text(value);
    }
    if (!std::exchange(introduced_, true)) {
        lock.unlock();
        open_mpi::skip_barriers_at_finalize();
        agent->start({operation::publish(record_name(self_), record.bytes(), false, true)});
    }
    return record.bytes();
}

void PmixBridge::learn(const ProcessName& process, std::string_view record) {
    FieldReader fields(record);
    Record parsed{.lease = fields.number(), .values = {}};
    while (!fields.done()) {
        auto key = fields.text();
        parsed.values[std::move(key)] = fields.text();
    }
    const std::lock_guard lock(mutex_);
    records_[process] = std::move(parsed);
}

/// The keys are PORT:accept and PORT:connect at first; then PORT:nextcid..., and last PORT:activate...
std::string PmixBridge::exchange(const std::string& own_key, std::string_view value, const std::string& wanted_key) {
    const bool accept = own_key.ends_with(":accept");
    if (!accept && !own_key.ends_with(":connect")) {
        return agree(own_key, value, wanted_key);
    }
    if (const auto answer = stand_in_for(own_key)) {
        return answer(own_key, value);
    }
    const auto agent = AgentClient::of_process();
    const auto place = place_of(own_key, wanted_key);
    const bool first = own_key < wanted_key;
    const auto port = own_key.substr(0, own_key.rfind(':'));
    Peer peer;
    if (arranged != nullptr) {
        peer = swap_offers(*agent, place, first, value, waiting_among_peers(), arranged->leases);
    } else {
        auto waiting = users_waiting();
        waiting.purpose = (accept ? "waiting for a job to connect to port " : "waiting for a job to accept on port ") +
                          in_quotes(port);
        claim_job_id(waiting);
        peer = find_peer(*agent, place, first, value, waiting);
        claim_job_id(waiting_among_peers()); // The first claim is gone if the lease lapsed during the wait.
    }
    latest_peer_root = peer.lease;
    const std::lock_guard lock(mutex_);
    peer_roots_[port] = peer.lease;
    failed_agreements_.erase(port);
    return peer.offer;
}

/// Open MPI overlooks an error in these steps: the root would try again for ever, and its other ranks wait for it.
/// So after one, the root gets its own values back, which lets all of them come to an end.
std::string PmixBridge::agree(const std::string& own_key, std::string_view value, const std::string& wanted_key) {
    const auto port = own_key.substr(0, std::min(own_key.rfind(":nextcid"), own_key.rfind(":activate")));
    std::vector<LeaseId> needed;
    std::unique_lock lock(mutex_);
    if (peer_roots_.contains(port)) {
        needed.push_back(peer_roots_[port]);
        if (own_key.find(":activate", port.size()) != std::string::npos) {
            peer_roots_.erase(port);
        }
    }
    if (failed_agreements_.contains(port)) {
        return std::string(value);
    }
    lock.unlock();
    try {
        if (const auto answer = stand_in_for(own_key)) {
            return answer(own_key, value);
        }
        return swap_offers(*AgentClient::of_process(), place_of(own_key, wanted_key), own_key < wanted_key, value,
                           waiting_among_peers(), needed)
            .offer;
    } catch (const Error& error) {
        tell_user(std::string("could not connect: ") + error.what());
        lock.lock();
        failed_agreements_.emplace(port, error);
        return std::string(value);
    }
}

void PmixBridge::check_agreement(const std::string& port) {
    const std::lock_guard lock(mutex_);
    if (const auto failure = failed_agreements_.extract(port)) {
        throw Error(failure.mapped());
    }
}

StandIn::Answer PmixBridge::stand_in_for(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found =
        std::ranges::find_if(stand_ins_, [&](const auto& entry) { return key.starts_with(entry.first); });
    return found != stand_ins_.end() ? found->second : nullptr;
}

/// Sorted, each once, and with whole jobs spelled out.
std::vector<ProcessName> PmixBridge::members(const std::vector<ProcessName>& processes) const {
    std::set<ProcessName> all;
    for (const auto& process : processes) {
        if (process.rank != ProcessName::whole_job) {
            all.insert(process);
            continue;
        }
        std::uint64_t size = job_size_;
        if (process.job != self_.job) {
            const auto claim = AgentClient::of_process()->call(operation::lookup(claim_name(process.job), true),
                                                               with_progress({.timeout = 5min}));
            size = FieldReader(claim.value).number();
        }
        for (std::uint32_t rank = 0; rank < size; ++rank) {
            all.insert({process.job, rank});
        }
    }
    return {all.begin(), all.end()};
}

/// One for each job: a launcher ends the whole job when one rank dies.
std::vector<LeaseId> PmixBridge::known_leases(const std::vector<ProcessName>& processes) {
    const std::lock_guard lock(mutex_);
    std::vector<LeaseId> leases;
    std::string_view last_job;
    for (const auto& process : processes) {
        if (const auto record = records_.find(process); record != records_.end() && process.job != last_job) {
            leases.push_back(record->second.lease);
            last_job = process.job;
        }
    }
    return leases;
}

Operation PmixBridge::enter_as_member(const std::string& fence, const std::vector<ProcessName>& members,
                                      std::string_view data) const {
    const auto rank = std::ranges::lower_bound(members, self_) - members.begin();
    return operation::enter_fence(
        {fence, static_cast<std::uint32_t>(members.size()), static_cast<std::uint32_t>(rank), data});
}

void PmixBridge::connect(const std::vector<ProcessName>& processes) {
    if (arranged != nullptr && arranged->acquainted) {
        return;
    }
    const auto all = members(processes);
    auto needed = arranged != nullptr ? arranged->leases : known_leases(all);
    if (const auto peer_root = std::exchange(latest_peer_root, std::nullopt)) {
        needed.push_back(*peer_root);
    }
    auto enter = enter_as_member("rdv/connect/" + digest_of(all), all, introduce_self());
    const auto entries = AgentClient::of_process()->call(std::move(enter), waiting_among_peers(), needed).entries;
    for (std::size_t index = 0; index < all.size(); ++index) {
        if (all[index].job != self_.job) {
            learn(all[index], entries.at(index));
        }
    }
}

/// A barrier that does not wait for a peer that is gone, nor for a server that is away.
void PmixBridge::disconnect(const std::vector<ProcessName>& processes) {
    const auto all = members(processes);
    const auto agent = AgentClient::of_process();
    Waiting waiting;
    waiting.poll = [&agent, next_check = Clock::now() + server_check]() mutable {
        open_mpi::make_progress();
        if (Clock::now() < next_check) {
            return false;
        }
        next_check = Clock::now() + 10 * server_check;
        return !server_answers(*agent);
    };
    guarded(
        [&] { agent->call(enter_as_member("rdv/disconnect/" + digest_of(all), all, {}), waiting, known_leases(all)); });
}

std::string PmixBridge::private_name(const std::string& name) const {
    return "rdv/private/" + self_.job + "/" + name;
}

void PmixBridge::publish(const std::string& name, std::string_view port, bool job_only, bool persistent) const {
    const auto checked = users_name(name.c_str());
    AgentClient::of_process()->call(
        operation::publish(job_only ? private_name(checked) : checked, port, persistent && !job_only), users_waiting());
}

std::string PmixBridge::lookup(const std::string& name, bool job_only, bool wait) const {
    return on_shared_or_private(users_name(name.c_str()), private_name(name), job_only, [&](const std::string& key) {
        return AgentClient::of_process()->call(operation::lookup(key, wait), users_waiting()).value;
    });
}

void PmixBridge::unpublish(const std::string& name, bool job_only) const {
    on_shared_or_private(users_name(name.c_str()), private_name(name), job_only, [](const std::string& key) {
        AgentClient::of_process()->call(operation::unpublish(key), users_waiting());
    });
}

} // namespace rdv::bridge
