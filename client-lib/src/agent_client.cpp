#include "client-lib/src/agent_client.h"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>

#include <unistd.h>

#include "proto/limits.h"
#include "proto/uri.h"
#include "proto/version.h"
#include "support/text.h"

namespace rdv::client {
namespace {

using namespace std::chrono_literals;

/// The user is not told of a wait that is shorter than this.
constexpr auto silent_wait = 1s;
constexpr auto longest_poll_interval = 100ms;
/// Do not poll sooner than this. Most replies come earlier, and a poll that enters MPI may yield the processor.
constexpr auto shortest_poll = 20ms;
/// After this many agents in a row have ended within `min_agent_lifetime`, the library stops starting more.
constexpr int most_short_lived_agents = 8;
constexpr auto min_agent_lifetime = 1s;

/// An agent that knows no Hello begins with a complaint about it instead of a Greeting, and takes none of the calls.
void check_agents_release(const Downstream& first) {
    if (first.protocol != protocol_version) {
        throw Error(RDV_UNSUPPORTED, release_mismatch("the `rdv` that was started as this program's agent",
                                                      first.protocol, "its librdvclient") +
                                         "; take both from one installation. The library looks for `rdv` in ../bin "
                                         "from its own folder, and then on PATH");
    }
}

} // namespace

Waiting Waiting::among_present_peers() const {
    return {.timeout = timeout ? std::optional(std::max<Milliseconds>(*timeout, 1min)) : std::nullopt,
            .prints_progress = prints_progress};
}

std::chrono::microseconds poll_interval(Clock::time_point start) {
    const auto waited = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start);
    return std::clamp<std::chrono::microseconds>(waited / 8, 50us, longest_poll_interval);
}

std::thread background_thread(std::function<void()> body) {
    sigset_t all;
    sigset_t before;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    const auto restore = [](sigset_t* mask) { ::pthread_sigmask(SIG_SETMASK, mask, nullptr); };
    const std::unique_ptr<sigset_t, decltype(restore)> restorer(&before, restore);
    return std::thread([body = std::move(body)] {
        if (guarded(body) != RDV_OK) {
            tell_user(rdv_last_error());
        }
    });
}

std::string resolve_uri(const char* uri) {
    const auto text = uri != nullptr ? std::optional<std::string>(uri) : environment("RDV_URI");
    if (!text) {
        throw Error(RDV_BAD_URI, "RDV_URI is not set: start `rdv-server --report-uri FILE`, and set RDV_URI to that "
                                 "file's path in every job");
    }
    try {
        const auto source = parse_uri_source(*text);
        return source.literal ? *text : std::filesystem::absolute(source.path).string();
    } catch (const UriError& error) {
        throw Error(RDV_BAD_URI, std::string(uri != nullptr ? "bad URI: " : "bad RDV_URI: ") + error.what());
    }
}

std::shared_ptr<AgentClient> AgentClient::of_process() {
    // Never destroyed: other threads and exit handlers may use it while the process ends.
    static std::mutex mutex;
    static std::shared_ptr<AgentClient>* agent = nullptr;
    const std::lock_guard lock(mutex);
    if (agent == nullptr || (*agent)->inherited()) {
        agent = new std::shared_ptr(std::make_shared<AgentClient>(resolve_uri()));
    }
    return *agent;
}

AgentClient::AgentClient(std::string uri)
    : uri_(std::move(uri)), lease_(random_id()), owner_(::getpid()),
      reader_(background_thread([this] { read_until_closed(); })) {}

AgentClient::~AgentClient() {
    {
        const std::lock_guard lock(socket_mutex_);
        closing_ = true;
        socket_.hang_up();
    }
    attached_.notify_all();
    reader_.join();
}

bool AgentClient::inherited() const {
    return owner_ != ::getpid();
}

Reply AgentClient::call(Operation operation, const Waiting& waiting, std::vector<LeaseId> depends_on) {
    const auto promise = std::make_shared<std::promise<Reply>>();
    auto future = promise->get_future();
    const auto started = Clock::now();
    const auto id = start({std::move(operation), waiting.timeout, std::move(depends_on),
                           waiting.prints_progress && waiting.message.empty()},
                          [promise](Reply reply) { promise->set_value(std::move(reply)); });
    bool cancelled = false;
    bool explained = waiting.message.empty();
    while (future.wait_for(waiting.poll ? std::max<Clock::duration>(poll_interval(started), shortest_poll)
                                        : silent_wait) != std::future_status::ready) {
        if (waiting.prints_progress && Clock::now() - started >= silent_wait) {
            print_notice();
            if (!std::exchange(explained, true)) {
                tell_user(waiting.message);
            }
        }
        if (!cancelled && waiting.poll && waiting.poll()) {
            cancelled = true;
            cancel(id);
        }
    }
    auto reply = future.get();
    if (reply.error) {
        throw Error(*reply.error);
    }
    return reply;
}

CallId AgentClient::start(Request request, Handler handler) {
    if (inherited()) {
        throw Error(RDV_INVALID, "this handle belongs to the parent process: open a new client after fork");
    }
    const std::lock_guard socket_lock(socket_mutex_);
    if (!socket_.is_open() && !closing_) {
        attach();
    }
    std::unique_lock state_lock(state_mutex_);
    const auto id = ++last_id_;
    const auto line = to_line(request, lease_, id);
    calls_.emplace(id, OpenCall{std::move(request), std::move(handler), Clock::now()});
    state_lock.unlock();
    socket_.send(line);
    return id;
}

void AgentClient::cancel(CallId id) {
    const std::lock_guard socket_lock(socket_mutex_);
    std::unique_lock state_lock(state_mutex_);
    if (const auto call = calls_.find(id); call != calls_.end()) {
        call->second.cancelled = true;
        state_lock.unlock();
        socket_.send(to_line({operation::cancel(id)}, lease_, 0));
    }
}

/// The caller holds socket_mutex_.
void AgentClient::attach() {
    socket_.connect(uri_);
    std::vector<CallId> open_calls;
    std::string repeated;
    {
        const std::lock_guard lock(state_mutex_);
        for (const auto& [id, call] : calls_) {
            open_calls.push_back(id);
            const auto waited = std::chrono::duration_cast<Milliseconds>(Clock::now() - call.started);
            repeated += to_line(call.request, lease_, id, waited);
            if (call.cancelled) {
                repeated += to_line({operation::cancel(id)}, lease_, 0);
            }
        }
    }
    socket_.send(hello_line() + to_line({operation::open_lease(open_calls)}, lease_, 0) + repeated);
    attached_.notify_all();
}

void AgentClient::read_until_closed() {
    for (int short_lived_agents = 0;;) {
        {
            std::unique_lock lock(socket_mutex_);
            attached_.wait(lock, [this] { return closing_ || socket_.is_open(); });
            if (closing_) {
                return;
            }
        }
        const auto attached = Clock::now();
        std::optional<Error> fatal;
        try {
            read_connection();
        } catch (...) {
            fatal = current_error();
            socket_.hang_up();
        }
        short_lived_agents = Clock::now() - attached < min_agent_lifetime ? short_lived_agents + 1 : 0;
        if (short_lived_agents == most_short_lived_agents) {
            short_lived_agents = 0;
            fatal = Error(RDV_SYSTEM, "the agent (`rdv agent`) ends as soon as it starts: try `rdv doctor`");
        }
        recover(fatal);
    }
}

void AgentClient::read_connection() {
    std::string bytes;
    bool is_greeted = false;
    for (std::size_t searched = 0; socket_.receive(bytes); searched = bytes.size()) {
        std::size_t begin = 0;
        for (auto end = bytes.find('\n', searched); end != std::string::npos; end = bytes.find('\n', begin)) {
            auto message = parse_downstream(std::string_view(bytes).substr(begin, end - begin));
            if (!std::exchange(is_greeted, true)) {
                check_agents_release(message);
            }
            dispatch(std::move(message));
            begin = end + 1;
        }
        bytes.erase(0, begin);
        if (bytes.size() > limits::local_message_bytes) {
            throw Error(RDV_LIMIT,
                        "the agent sent a line of more than " + counted(limits::local_message_bytes, "byte"));
        }
        if (bytes.empty() && bytes.capacity() > limits::mebibyte) {
            bytes.shrink_to_fit();
        }
    }
}

void AgentClient::dispatch(Downstream message) {
    for (auto& reply : message.replies) {
        std::unique_lock lock(state_mutex_);
        notice_.clear();
        const auto call = calls_.find(reply.id);
        const bool is_for_lease = reply.id == 0 && reply.progress;
        if (call == calls_.end() && !is_for_lease) {
            continue;
        }
        if (reply.progress) {
            lock.unlock();
            tell_user(*reply.progress);
            continue;
        }
        const auto handler = std::move(call->second.handler);
        calls_.erase(call);
        lock.unlock();
        if (handler) {
            handler(std::move(reply));
        }
    }
    if (!message.notice.empty()) {
        std::unique_lock lock(state_mutex_);
        notice_ = std::move(message.notice);
        if (std::ranges::any_of(calls_, [](const auto& call) { return call.second.request.report_progress; })) {
            lock.unlock();
            print_notice();
        }
    }
}

/// Attaches again after the connection has ended. If that is hopeless, every open call fails.
void AgentClient::recover(const std::optional<Error>& fatal) {
    auto failure = fatal;
    std::map<CallId, OpenCall> failed;
    {
        const std::lock_guard socket_lock(socket_mutex_);
        socket_.close();
        try {
            if (!closing_ && !failure) {
                attach();
            }
        } catch (...) {
            failure = current_error();
        }
        if (failure) {
            const std::lock_guard state_lock(state_mutex_);
            failed.swap(calls_);
        }
    }
    for (const auto& [id, call] : failed) {
        if (call.handler) {
            call.handler({.id = id, .error = failure});
        }
    }
}

void AgentClient::print_notice() {
    std::unique_lock lock(state_mutex_);
    const auto notice = std::exchange(notice_, {});
    lock.unlock();
    if (!notice.empty()) {
        tell_user(notice);
    }
}

} // namespace rdv::client
