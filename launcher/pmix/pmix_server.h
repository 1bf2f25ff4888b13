// The PMIx server library, which Open MPI's ranks talk to, in C++ terms and on the loop's thread.
// The library is a singleton with threads of its own, and is left running until the process exits:
// finalizing it can hang when ranks have died, and the keeper removes its files anyway.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/placement/layout.h"
#include "launcher/process/rank_environment.h"
#include "support/event_loop.h"

namespace rdv::launch {

struct PmixProcess {
    std::string nspace;
    /// Nothing: all ranks of the namespace.
    std::optional<Rank> rank;
};

struct PmixValue {
    std::string bytes;
    bool is_text = true;
};

/// What the library asks of the launcher. Ranks count within the world.
/// Each callback must be called once, with nothing or false for a failure, unless the group fails.
class PmixHost {
public:
    enum class Persistence { with_job, for_ever, until_read };
    using OnDone = std::function<void(bool)>;
    using OnData = std::function<void(std::optional<std::string>)>;
    using OnValue = std::function<void(std::optional<PmixValue>)>;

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
    virtual void connect(const std::vector<PmixProcess>& participants, OnDone done) = 0;
    /// Asks for what PmixServer::export_endpoints gives in the launcher of that process.
    virtual void fetch(const PmixProcess& process, OnData done) = 0;
    virtual void publish(Rank rank, const std::string& key, const PmixValue& value, Persistence persistence,
                         OnDone done) = 0;
    virtual void lookup(Rank rank, const std::string& key, bool wait, OnValue done) = 0;
    virtual void unpublish(const std::string& key, OnDone done) = 0;
};

/// Its functions throw std::runtime_error.
class PmixServer {
public:
    /// Changes this process's environment, so it must come before any thread. Its files go in `folder`.
    PmixServer(EventLoop& loop, std::filesystem::path folder);
    PmixServer(const PmixServer&) = delete;
    PmixServer& operator=(const PmixServer&) = delete;
    ~PmixServer();

    /// `host` must be there whenever the loop runs from now on.
    static void serve(PmixHost& host);

    /// `own_job` is this launcher's position, if the world is its own.
    void add_world(std::uint64_t group_id, const Layout& layout, const std::vector<std::string>& hosts,
                   std::optional<std::uint32_t> own_job);
    /// Returns the variables by which the rank finds this server.
    [[nodiscard]] static Variables add_rank(std::uint64_t group_id, Rank rank);
    /// Answers once the rank has committed its data.
    static void export_endpoints(std::uint64_t group_id, Rank rank, std::function<void(std::string)> done);

private:
    std::filesystem::path folder_;
};

} // namespace rdv::launch
