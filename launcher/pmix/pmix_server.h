// The launcher's side of a step's PMIx server, which Open MPI's ranks talk to. pmix_process.h is the other side.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/placement/apps.h"
#include "launcher/pmix/tool_contact.h"
#include "launcher/process/keeper.h"
#include "ompi/participants.h"
#include "support/event_loop.h"

namespace rdv::launch {
namespace wire {
class NameCall;
class PmixEvent;
class PmixOrder;
class PmixOrder_Answer;
} // namespace wire

using PmixProcess = ompi::ProcessName;

struct PmixValue {
    std::string bytes;
    bool is_text = true;
};

/// What the library asks of the launcher. Ranks count within the world.
/// Each callback must be called once, with nothing or false for a failure, unless the step fails.
class PmixHost {
public:
    using OnDone = std::function<void(bool)>;
    using OnData = std::function<void(std::optional<std::string>)>;
    using OnValue = std::function<void(std::optional<PmixValue>)>;
    using OnAnswer = std::function<void(const wire::PmixOrder_Answer&)>;

    /// Stands for the rank where a tool calls.
    static constexpr Rank tool = UINT32_MAX;

    PmixHost() = default;
    PmixHost(const PmixHost&) = delete;
    PmixHost& operator=(const PmixHost&) = delete;
    virtual ~PmixHost() = default;

    virtual void connected(Rank rank) = 0;
    virtual void finalized(Rank rank) = 0;
    virtual void aborted(Rank rank, int status, const std::string& message) = 0;
    virtual void refused(std::optional<Rank> rank, const std::string& what) = 0;
    /// Comes once all local participants have entered. Answers with everyone's data, joined.
    virtual void fence(const std::vector<PmixProcess>& participants, const std::string& data, OnData done) = 0;
    /// A fence of Open MPI 4 that includes another world, which is how it disconnects.
    virtual void disconnect_open_mpi_4(const std::vector<PmixProcess>& participants, OnData done) = 0;
    virtual void connect(const std::vector<PmixProcess>& participants, OnDone done) = 0;
    virtual void disconnect(const std::vector<PmixProcess>& participants, OnDone done) = 0;
    /// `request` is a serialized wire::SpawnRequest. Answers with the children's namespace.
    virtual void spawn(Rank rank, const std::string& request, OnData done) = 0;
    /// Asks for what PmixServer::export_endpoints gives in the launcher of that process.
    virtual void fetch(const PmixProcess& process, OnData done) = 0;
    /// The same as a fence, for the making or the end of a PMIx group. The data is a GroupShare.
    virtual void group(const std::string& name, const std::vector<PmixProcess>& members, const std::string& data,
                       OnData done) = 0;
    virtual void publish(Rank rank, const wire::NameCall& call, OnDone done) = 0;
    virtual void lookup(Rank rank, const wire::NameCall& call, OnAnswer done) = 0;
    virtual void unpublish(Rank rank, const wire::NameCall& call, OnDone done) = 0;
    virtual void query(bool needs_worlds, OnAnswer done) = 0;
    /// Whole lines. False if they cannot be written.
    virtual bool log(Rank rank, bool is_stderr, const std::string& lines) = 0;
};

/// Destroying it ends the process.
class PmixServer {
public:
    /// It gets the reason, as part of a sentence. The server cannot be used afterwards.
    using OnTrouble = std::function<void(const std::string&)>;

    /// The library's files go in `folder`. Throws std::system_error.
    PmixServer(EventLoop& loop, Keeper& keeper, const std::filesystem::path& folder);

    void on_trouble(OnTrouble handler) { on_trouble_ = std::move(handler); }
    [[nodiscard]] bool is_running() const { return channel_.has_value(); }
    /// `host` must be there whenever the loop runs, until this is stopped or destroyed.
    void serve(PmixHost& host) { host_ = &host; }
    /// Ends the process. What it has asked for is no longer answered.
    void stop();

    /// The launcher's own world. `done` gets, for each of the part's ranks, the variables by which it finds this
    /// server.
    void add_own_world(const World& world, std::uint32_t part, bool oversubscribed,
                       const std::vector<Locality>& localities, const std::vector<AppRun>& apps,
                       std::function<void(std::vector<Variables>)> done);
    void add_other_world(const World& world);
    void remove_other_world(std::uint64_t step_id);
    /// Tells the part's ranks that these ranks of a world have died.
    void announce_deaths(std::uint64_t step_id, const std::vector<Rank>& ranks);
    /// Answers once the rank has committed its data.
    void export_endpoints(std::uint64_t step_id, Rank rank, std::function<void(std::string)> done);

private:
    using OnResult = std::function<void(const wire::PmixEvent&)>;

    void send(wire::PmixOrder order, OnResult on_result = {});
    void handle(const wire::PmixEvent& event);
    void ask_host(const wire::PmixEvent& event);
    void give_up(const std::string& why);

    std::filesystem::path folder_;
    std::optional<Channel> channel_;
    std::optional<ToolContact> contact_;
    std::string unread_;
    OnTrouble on_trouble_;
    PmixHost* host_ = nullptr;
    std::uint64_t last_id_ = 0;
    std::map<std::uint64_t, OnResult> waiting_;
};

} // namespace rdv::launch
