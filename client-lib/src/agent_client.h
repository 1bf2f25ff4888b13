// One lease, and its calls through the agent. It outlives the agent: if that dies, the client
// starts another and repeats what was open.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include <sys/types.h>

#include "client-lib/src/agent_socket.h"
#include "client-lib/src/messages.h"

namespace rdv::client {

/// How a thread waits for a reply.
struct Waiting {
    std::optional<Milliseconds> timeout{};
    /// Print on stderr what the call waits for. Only one rank of a job does so.
    bool prints_progress = false;
    /// If the wait lasts, this is printed once instead of the server's progress reports.
    std::string message{};
    /// Called now and then. True cancels the call.
    std::function<bool()> poll{};

    /// A copy for waiting on peers that are known to have arrived. It has no `poll`, and a timeout of at least a
    /// minute.
    [[nodiscard]] Waiting among_present_peers() const;
};

/// How long to sleep between two looks at something that has been awaited since `start`.
[[nodiscard]] std::chrono::microseconds poll_interval(Clock::time_point start);

/// Starts a thread that takes none of the program's signals.
[[nodiscard]] std::thread background_thread(std::function<void()> body);

/// `uri`, or else RDV_URI, with a path made absolute. Throws RDV_BAD_URI.
[[nodiscard]] std::string resolve_uri(const char* uri = nullptr);

class AgentClient {
public:
    using Handler = std::function<void(Reply)>;

    /// The client that the MPI functions and the bridge share. It lasts as long as the process.
    static std::shared_ptr<AgentClient> of_process();

    explicit AgentClient(std::string uri);
    AgentClient(const AgentClient&) = delete;
    AgentClient& operator=(const AgentClient&) = delete;
    ~AgentClient();

    [[nodiscard]] LeaseId lease() const { return lease_; }
    /// True in a forked child, which may neither use nor destroy this client.
    [[nodiscard]] bool inherited() const;

    /// Waits for the final reply, and throws its error.
    Reply call(Operation operation, const Waiting& waiting, std::vector<LeaseId> depends_on = {});
    /// Returns at once. `handler` gets the final reply on the client's own thread, and must not wait.
    CallId start(Request request, Handler handler = {});
    void cancel(CallId id);

private:
    struct OpenCall {
        Request request;
        Handler handler;
        Clock::time_point started;
        bool cancelled = false;
    };

    void attach();
    void read_until_closed();
    void read_connection();
    void dispatch(Downstream message);
    void recover(const std::optional<Error>& fatal);
    void print_notice();

    const std::string uri_;
    const LeaseId lease_;
    const pid_t owner_;

    /// Taken before state_mutex_, by whoever writes to the socket or replaces it.
    std::mutex socket_mutex_;
    std::condition_variable attached_;
    AgentSocket socket_;
    bool closing_ = false;

    std::mutex state_mutex_;
    std::map<CallId, OpenCall> calls_;
    CallId last_id_ = 0;
    /// The agent's last notice, until it has been printed or a reply has made it obsolete.
    std::string notice_;

    std::thread reader_;
};

} // namespace rdv::client
