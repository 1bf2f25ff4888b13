#include "client-lib/bridge/pmix_bridge.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "client-lib/bridge/merge_at_once.h"
#include "client-lib/bridge/open_mpi.h"
#include "client-lib/src/membership.h"
#include "client-lib/src/options.h"
#include "client-lib/src/pairing.h"
#include "ompi/service_name.h"
#include "proto/pair_wait.h"
#include "support/fields.h"
#include "support/text.h"

namespace rdv::bridge {
namespace {

using namespace client;
using namespace std::chrono_literals;

/// A disconnect checks after this long whether the server is there, and waits as long again for the answer.
constexpr auto server_check = 3s;

/// Set while this thread is in a connect or accept that the library has arranged.
thread_local const Partners* known_partners = nullptr;
/// Set while this thread is in accept_from.
thread_local bool knows_all_records = false;
/// The lease of the other side's root, from this thread's pairing on a port until the connect that follows it.
thread_local std::optional<LeaseId> latest_peer_root;

template <typename Undo> class AtExit {
public:
    explicit AtExit(Undo undo) : undo_(std::move(undo)) {}
    AtExit(const AtExit&) = delete;
    AtExit& operator=(const AtExit&) = delete;
    ~AtExit() { undo_(); }

private:
    Undo undo_;
};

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
    auto waiting =
        known_partners != nullptr ? known_partners->waiting : Options(nullptr).waiting().among_present_peers();
    waiting.prints_progress = false;
    return with_progress(waiting);
}

std::string job_id_of(const std::string& job) {
    return std::to_string(ompi::job_id(job, open_mpi::version()));
}

std::string claim_name(const std::string& job) {
    return "rdv/job/" + job_id_of(job);
}

std::string route() {
    return open_mpi::version() == ompi::Version::v4 ? "Open MPI 4 with librdvclient"
                                                    : "Open MPI 5 or later with librdvclient";
}

bool server_answers(AgentClient& agent) {
    try {
        agent.call(operation::lookup("rdv/nothing"), with_progress({.timeout = server_check}));
    } catch (const Error& error) {
        return error.status() == RDV_NOT_FOUND;
    }
    return true;
}

Reply call_on_first_found(const ompi::ServiceName& service, const std::function<Operation(const std::string&)>& call) {
    for (auto name = service.candidates().begin();; ++name) {
        try {
            return AgentClient::of_process()->call(call(*name), users_waiting());
        } catch (const Error& error) {
            if (error.status() != RDV_NOT_FOUND || std::next(name) == service.candidates().end()) {
                throw;
            }
        }
    }
}

ompi::Handshakes::Requester calling_thread() {
    return static_cast<ompi::Handshakes::Requester>(::syscall(SYS_gettid));
}

} // namespace

PmixBridge::PmixBridge(ProcessName self, std::uint32_t job_size, std::string nonce)
    : self_(std::move(self)), job_size_(job_size), nonce_(std::move(nonce)), records_(self_) {}

std::string PmixBridge::mpi_job() const {
    // Parts of one launch may join as separate jobs: they differ in the rank of their root.
    return job_id_of(self_.job) + (self_.rank == 0 ? "" : "." + std::to_string(self_.rank));
}

void PmixBridge::claim_job_id(const Waiting& waiting) const {
    const auto agent = AgentClient::of_process();
    const auto claim = FieldWriter().number(job_size_).text(nonce_).bytes();
    auto steady = waiting;
    steady.message.clear();
    for (bool publishing = true;; publishing = !publishing) {
        try {
            const auto name = claim_name(self_.job);
            const auto reply =
                agent->call(publishing ? operation::publish(name, claim) : operation::lookup(name), steady);
            if (publishing || reply.value == claim) {
                return;
            }
            throw Error(RDV_MISMATCH, "another job has drawn the same Open MPI job id, " + job_id_of(self_.job) +
                                          ", so the two cannot be told apart: start this job again");
        } catch (const Error& error) {
            if (error.status() != (publishing ? RDV_EXISTS : RDV_NOT_FOUND)) {
                throw;
            }
        }
    }
}

Comm PmixBridge::accept_or_connect(const Comm& local, const std::string& port, bool accept, const Partners& partners) {
    known_partners = &partners;
    const AtExit forget([] { known_partners = nullptr; });
    auto inter = local.accept_or_connect(port, accept);
    check_handshake(port, accept);
    return inter;
}

bool PmixBridge::can_merge_at_once(const Mpi& mpi) const {
    return has_one_step_merge(mpi);
}

std::function<Comm()> PmixBridge::prepare_merge(const Mpi& mpi, const Comm& local, const MergingJobs& jobs) {
    return [&, others = exchange_records(*this, Collectives(mpi, local.get()), jobs)] {
        return merge_at_once(*this, mpi, local, jobs, others);
    };
}

Comm PmixBridge::accept_from(const std::string& port, Responder responder, const std::function<Comm()>& accept) {
    {
        const std::lock_guard lock(mutex_);
        responders_[port] = std::move(responder);
    }
    knows_all_records = true;
    const AtExit forget([&] {
        knows_all_records = false;
        const std::lock_guard lock(mutex_);
        responders_.erase(port);
    });
    auto made = accept();
    check_handshake(port, true);
    return made;
}

void PmixBridge::check_handshake(const std::string& port, bool accept) {
    const std::lock_guard lock(mutex_);
    if (const auto failure = handshakes_.take_failure(port, accept)) {
        throw Error(static_cast<rdv_status>(failure->code), failure->message);
    }
}

bool PmixBridge::defer_publish(std::string_view key, std::string value) {
    const std::lock_guard lock(mutex_);
    return handshakes_.defer_publish(calling_thread(), key, std::move(value));
}

std::optional<std::string> PmixBridge::swap_for(std::string_view wanted_key) {
    std::unique_lock lock(mutex_);
    const auto swap = handshakes_.begin(calling_thread(), wanted_key);
    if (!swap || swap->abandoned) {
        return swap ? std::optional(swap->offer) : std::nullopt;
    }
    const auto found = responders_.find(swap->port);
    const auto responder = found != responders_.end() ? found->second : nullptr;
    lock.unlock();
    try {
        if (responder) {
            return responder(*swap);
        }
        auto partner = swap_through_server(*swap);
        lock.lock();
        handshakes_.succeeded(*swap, partner.lease);
        return std::move(partner.offer);
    } catch (const Error& error) {
        lock.lock();
        auto reaction = handshakes_.failed(*swap, {error.status(), error.what()});
        if (!reaction.answer) {
            throw Error(error.status(), reaction.notice);
        }
        if (known_partners == nullptr && !responder) {
            tell_user(reaction.notice + "; ending this rank, since Open MPI cannot return an error here");
            end_process();
        }
        tell_user(reaction.notice);
        return std::move(reaction.answer);
    }
}

Partner PmixBridge::swap_through_server(const ompi::Swap& swap) {
    auto needed = swap.partner ? std::vector{*swap.partner} : std::vector<LeaseId>();
    if (swap.step != ompi::Swap::Step::members) {
        return swap_offers(swap.place, swap.accepts, swap.offer, waiting_among_peers(), std::move(needed));
    }
    Partner partner;
    if (known_partners != nullptr) {
        partner = swap_offers(swap.place, swap.accepts, swap.offer, waiting_among_peers(), known_partners->leases);
    } else {
        auto waiting = users_waiting();
        waiting.message = std::string("waiting for a job to ") + (swap.accepts ? "connect to" : "accept on") +
                          " port " + in_quotes(swap.port);
        const PairWait whole_wait(swap.accepts, waiting.timeout, Clock::now());
        claim_job_id(waiting);
        waiting.timeout = whole_wait.time_left(Clock::now());
        partner = find_partner({swap.place, swap.accepts, swap.offer, route()}, waiting, needed);
        claim_job_id(waiting_among_peers()); // The first claim is gone if the lease lapsed during the wait.
    }
    latest_peer_root = partner.lease;
    return partner;
}

ompi::Participants PmixBridge::participants(const std::vector<ProcessName>& processes) const {
    return {processes, [this](const std::string& job) {
                if (job == self_.job) {
                    return job_size_;
                }
                const auto claim = AgentClient::of_process()->call(operation::lookup(claim_name(job), true),
                                                                   with_progress({.timeout = 5min}));
                return static_cast<std::uint32_t>(FieldReader(claim.value).number());
            }};
}

void PmixBridge::connect(const std::vector<ProcessName>& processes) {
    if (knows_all_records) {
        return;
    }
    const auto members = participants(processes);
    auto needed = known_partners != nullptr ? known_partners->leases : records_.leases_of(members.all());
    if (const auto peer_root = std::exchange(latest_peer_root, std::nullopt)) {
        needed.push_back(*peer_root);
    }
    const auto own = records_.own_record();
    auto enter = operation::enter_fence({members.fence_name("connect"), members.size(), members.index_of(self_), own});
    const auto entries = AgentClient::of_process()->call(std::move(enter), waiting_among_peers(), needed).entries;
    for (std::size_t index = 0; index < members.size(); ++index) {
        if (members.all()[index].job != self_.job) {
            records_.add_record(members.all()[index], entries.at(index));
        }
    }
}

/// A barrier that does not wait for a peer that is gone, nor for a server that is away.
void PmixBridge::disconnect(const std::vector<ProcessName>& processes) {
    const auto members = participants(processes);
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
    guarded([&] {
        agent->call(operation::enter_fence({members.fence_name("disconnect"), members.size(), members.index_of(self_)}),
                    waiting, records_.leases_of(members.all()));
    });
}

void PmixBridge::publish(const std::string& name, std::string_view port, bool job_only, bool persistent) const {
    const ompi::ServiceName service(name, self_.job, job_only);
    AgentClient::of_process()->call(operation::publish(service.to_publish(), port, persistent && service.may_persist()),
                                    users_waiting());
}

std::string PmixBridge::lookup(const std::string& name, bool job_only, bool wait) {
    const auto look_up = [wait](const std::string& candidate) { return operation::lookup(candidate, wait); };
    const auto reply = call_on_first_found({name, self_.job, job_only}, look_up);
    const std::lock_guard lock(mutex_);
    handshakes_.found_port(reply.value, reply.publisher);
    return reply.value;
}

void PmixBridge::unpublish(const std::string& name, bool job_only) const {
    call_on_first_found({name, self_.job, job_only}, operation::unpublish);
}

} // namespace rdv::bridge
