#include "launcher/pmix/library/ranks_library.h"

#include <csignal>
#include <fstream>
#include <mutex>
#include <thread>

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/time.h>

#include "launcher/pmix/library/loaded_library.h"
#include "launcher/process/program.h"
#include "support/descriptors.h"
#include "support/passing_descriptors.h"
#include "support/spawn.h"
#include "support/text.h"
#include "transport/frames.h"

namespace rdv::launch::libpmix {
namespace {

/// The second server's descriptors, after the standard three. Until it runs, its stderr is a file.
enum Inherited : int { control_fd = 3, connections_fd, stderr_fd };

/// The second server numbers its events from here, so the id of an answer shows which server it is for.
constexpr std::uint64_t first_id_of_second = 1ULL << 62U;
/// How long the second server may take to start. Loading its library from a busy network file system is slow.
constexpr timeval second_server_timeout{.tv_sec = 120, .tv_usec = 0};
constexpr std::size_t largest_hint = 1U << 20U;

struct SecondServer {
    /// What its environment has beyond this process's. That decides which library it has.
    Variables variables;
    std::filesystem::path folder;
    pid_t pid = 0;
    Descriptor control;
    Descriptor connections;
    std::uint16_t port = 0;
    std::string unread;
};

struct ServerChoice {
    std::mutex mutex;
    std::filesystem::path folder;
    /// The launcher's orders so far. They are kept until the choice is made, since a second server would need them too.
    std::vector<wire::PmixOrder> orders;
    bool is_made = false;
    /// Started ahead, with the library that the ranks of the last step had.
    std::optional<SecondServer> spare;
    std::optional<SecondServer> second;
    std::optional<std::string> mismatch;
    bool is_second_server = false;
};

ServerChoice& server_choice() {
    static ServerChoice instance;
    return instance;
}

/// "5.0.8", from the greeting of a rank of this step. It has the namespace, a 32-bit rank and the release in a row.
std::optional<std::string> release_in_greeting(int socket) {
    std::array<char, 8192> bytes{};
    const auto count = ::recv(socket, bytes.data(), bytes.size(), MSG_PEEK | MSG_DONTWAIT);
    const std::string_view greeting(bytes.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    const auto nspace = own_namespace() + '\0';
    const auto at = nspace.size() > 1 ? greeting.find(nspace) : std::string_view::npos;
    if (at == std::string_view::npos) {
        return std::nullopt;
    }
    const auto rest = greeting.substr(std::min(greeting.size(), at + nspace.size() + sizeof(pmix_rank_t)));
    return std::string(rest.substr(0, rest.find('\0')));
}

/// The library says "OpenPMIx 4.2.2 (PMIx Standard: ...".
std::string own_release() {
    const std::string_view words = PMIx_Get_version();
    const auto rest = words.substr(std::min(words.size(), words.find_first_of("0123456789")));
    return std::string(rest.substr(0, rest.find(' ')));
}

bool read_event(SecondServer& server, Event& event) {
    std::array<char, 65536> piece{};
    while (!take_frame(server.unread, event)) {
        const auto count = ::read(server.control.get(), piece.data(), piece.size());
        if (count <= 0) {
            return false;
        }
        server.unread.append(piece.data(), static_cast<std::size_t>(count));
    }
    return true;
}

/// From a rank's variables, in which the address stands as "NAME;tcp4://127.0.0.1:PORT".
std::uint16_t port_in(std::string_view entries) {
    // There is one for each version of the protocol that the library speaks.
    const auto addresses = matching(parse_variables(entries), {"PMIX_SERVER_URI*"});
    const auto address = addresses.empty() ? "" : addresses.begin()->second;
    return static_cast<std::uint16_t>(parse_integer(address.substr(address.rfind(':') + 1)).value_or(0));
}

void set_socket_timeout(int socket, const timeval& timeout) {
    for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO}) {
        ::setsockopt(socket, SOL_SOCKET, direction, &timeout, sizeof timeout);
    }
}

/// Sends the second server the orders so far, up to the last that registers ranks, and leaves the rest in `later`.
/// False if the server has ended or failed.
bool replay_orders(SecondServer& server, std::vector<wire::PmixOrder>& later) {
    const auto& orders = server_choice().orders;
    const auto last = std::find_if(orders.rbegin(), orders.rend(), std::mem_fn(&wire::PmixOrder::has_add_ranks));
    later.assign(last.base(), orders.end());
    if (last == orders.rend() || !std::all_of(orders.begin(), last.base(), [&](const auto& order) {
            return write_all(server.control.get(), to_frame(order));
        })) {
        return false;
    }
    for (Event event; read_event(server, event) && event.kind() == Event::RESULT;) {
        if (event.id() == last->id() && !event.data().empty()) {
            server.port = port_in(event.data(0));
            return server.port != 0;
        }
    }
    return false;
}

Variables variables_for(const std::string& release, const LoadedLibrary& library, bool with_runtime) {
    auto variables = matching(parse_variables(environ), {"LD_PRELOAD", "ASAN_OPTIONS"});
    // Nothing reads this one. It tells two releases apart that were installed in the same place.
    variables["RANKS_PMIX_RELEASE"] = release;
    for (const auto& [name, value] : library.variables) {
        if (with_runtime || name != "LD_LIBRARY_PATH") {
            variables[name] = value;
        }
    }
    for (const auto& file : library.files) {
        preload(variables, file);
    }
    for (const auto& file : with_runtime ? library.runtime : decltype(library.runtime){}) {
        preload(variables, file);
    }
#ifdef __SANITIZE_ADDRESS__
    variables["ASAN_OPTIONS"] += ":verify_asan_link_order=0";
#endif
    return variables;
}

/// A step whose ranks needed a second server leaves that one's variables here, for the job's next step.
std::filesystem::path hint_file() {
    return server_choice().folder.parent_path() / "second-pmix-server";
}

/// Throws std::runtime_error.
SecondServer spawn_second_server(const Variables& variables, const std::string& folder_name) {
    const auto folder = server_choice().folder / folder_name;
    std::filesystem::create_directory(folder);
    const Descriptor stderr_file(::open((folder / "stderr").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR));
    auto control = make_socket_pair();
    auto connections = make_socket_pair();
    const pid_t pid =
        spawn({{"/proc/self/exe", std::string(second_server_flag), folder},
               with_variables(environ, {variables.begin(), variables.end()}),
               {null_device, null_device, stderr_file.get(), control[1].get(), connections[1].get(), STDERR_FILENO}});
    return {variables, folder, pid, std::move(control[0]), std::move(connections[0])};
}

void end_server(const SecondServer& server) {
    ::kill(server.pid, SIGKILL);
    await_exit(server.pid);
}

/// Throws std::runtime_error.
SecondServer start_second_server(const Variables& variables, const std::string& folder_name,
                                 std::vector<wire::PmixOrder>& later) {
    auto& spare = server_choice().spare;
    const bool spare_fits = spare && spare->variables == variables && !has_hung_up(spare->control.get());
    auto server = spare_fits ? *std::exchange(spare, std::nullopt) : spawn_second_server(variables, folder_name);
    set_socket_timeout(server.control.get(), second_server_timeout);
    if (replay_orders(server, later)) {
        set_socket_timeout(server.control.get(), {});
        return server;
    }
    end_server(server);
    const auto errors = in_one_line(read_file(server.folder / "stderr", 300).value_or(""));
    throw std::runtime_error(errors.empty() ? "a server does not start with it" : errors);
}

void leave_hint(const Variables& variables) {
    const auto draft = server_choice().folder / "hint";
    std::ofstream file(draft);
    for (const auto& entry : assignments(variables)) {
        file << entry << '\0';
    }
    file.close();
    if (std::error_code ignored; file) {
        std::filesystem::rename(draft, hint_file(), ignored);
    }
}

/// Forwards the second server's events. When that server ends, this process exits too, because the launcher watches
/// only this one.
void forward_events(SecondServer& server) {
    for (Event event; read_event(server, event);) {
        send_event(event);
    }
    ::_exit(1);
}

void choose_server(const std::string& release, std::uint64_t peer_inode) {
    auto& state = server_choice();
    std::vector<wire::PmixOrder> later;
    try {
        const auto library = library_behind(peer_inode);
        try {
            state.second = start_second_server(variables_for(release, library, /*with_runtime=*/true), "second", later);
        } catch (const std::runtime_error&) {
            state.second = start_second_server(variables_for(release, library, /*with_runtime=*/false), "third", later);
        }
    } catch (const std::runtime_error& error) {
        if (const auto own = own_release(); split(release, '.').front() != split(own, '.').front()) {
            state.mismatch = fmt::format("PMIx {} (rdv has PMIx {}, and cannot load the other: {})", printable(release),
                                         own, printable(error.what()));
        }
        return;
    }
    leave_hint(state.second->variables);
    std::thread(forward_events, std::ref(*state.second)).detach();
    for (const auto& order : later) {
        write_all(state.second->control.get(), to_frame(order));
    }
}

/// Connects to the second server's port, so that its libpmix calls accept and is given the connection sent to it.
void trigger_accept(std::uint16_t port) {
    const Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (::connect(socket.get(), static_cast<const sockaddr*>(static_cast<const void*>(&address)), sizeof address) !=
        0) {
        throw_errno("cannot reach the second PMIx server");
    }
}

} // namespace

void expect_ranks(const std::filesystem::path& folder) {
    server_choice().folder = folder;
}

void start_spare_server() try {
    // The hint is used once, so that steps without MPI do not go on paying for a server.
    const auto hint = read_file(hint_file(), largest_hint);
    if (hint && std::filesystem::remove(hint_file())) {
        const std::lock_guard lock(server_choice().mutex);
        server_choice().spare = spawn_second_server(parse_variables(*hint), "spare");
    }
} catch (const std::runtime_error&) { // NOLINT(bugprone-empty-catch): the ranks' greeting then starts one.
}

bool pass_order_on(const wire::PmixOrder& order) {
    auto& state = server_choice();
    const std::lock_guard lock(state.mutex);
    if (state.second && (!order.has_answer() || order.id() >= first_id_of_second)) {
        write_all(state.second->control.get(), to_frame(order));
        return true;
    }
    if (!state.is_made && !order.has_answer()) {
        state.orders.push_back(order);
    }
    return false;
}

bool hand_to_ranks_library(int socket, std::uint64_t peer_inode) {
    const auto release = release_in_greeting(socket);
    if (!release) {
        return false;
    }
    auto& state = server_choice();
    const std::lock_guard lock(state.mutex);
    try {
        if (!std::exchange(state.is_made, true)) {
            if (!release->empty() && *release != own_release()) {
                choose_server(*release, peer_inode);
            }
            state.orders.clear();
            if (const auto unused = std::exchange(state.spare, std::nullopt)) {
                end_server(*unused);
            }
        }
        if (state.second) {
            send_descriptor(state.second->connections.get(), socket);
            trigger_accept(state.second->port);
        }
    } catch (const std::exception& error) {
        send_event(event_of(Event::TROUBLE, nullptr, error.what()));
    }
    return state.second.has_value();
}

std::optional<std::string> library_mismatch() {
    const std::lock_guard lock(server_choice().mutex);
    return server_choice().mismatch;
}

int become_second_server() {
    server_choice().is_second_server = server_choice().is_made = true;
    ::dup2(stderr_fd, STDERR_FILENO);
    number_events_from(first_id_of_second);
    return control_fd;
}

bool serves_handed_connections() {
    return server_choice().is_second_server;
}

Descriptor take_handed_connection() {
    return receive_descriptor(connections_fd);
}

} // namespace rdv::launch::libpmix
