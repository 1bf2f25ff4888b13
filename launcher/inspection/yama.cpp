#include "launcher/inspection/yama.h"

#include <algorithm>
#include <csignal>
#include <mutex>
#include <optional>
#include <thread>

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "launcher/inspection/processes.h"
#include "launcher/inspection/stack_text.h"
#include "support/descriptors.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

struct NamingRequest {
    pid_t tracee = 0;
    pid_t tracer = 0;
};

#if defined(__x86_64__)

/// The main thread of a process, traced for as long as this lives.
class Tracee {
public:
    explicit Tracee(pid_t pid)
        : pid_(pid), is_seized_(::ptrace(PTRACE_SEIZE, pid, nullptr, long{PTRACE_O_TRACESYSGOOD}) == 0) {}
    Tracee(const Tracee&) = delete;
    Tracee& operator=(const Tracee&) = delete;
    ~Tracee() { ::ptrace(PTRACE_DETACH, pid_, nullptr, nullptr); }

    /// Leaves its memory and its registers as they were. A system call that it waits in goes on afterwards.
    void call_prctl(unsigned long option, unsigned long argument) {
        // A signal that comes before the call has begun is delivered, and costs one attempt.
        constexpr int attempts = 20;
        bool has_called = false;
        bool is_stopped = is_seized_ && stop();
        for (int attempt = 0; is_stopped && !has_called && attempt < attempts; ++attempt) {
            user_regs_struct before{};
            const auto instruction = find_syscall_instruction();
            if (::ptrace(PTRACE_GETREGS, pid_, nullptr, &before) != 0 || before.cs != code_segment_64 || !instruction) {
                return;
            }
            auto call = before;
            call.rip = *instruction;
            call.rax = SYS_prctl;
            // Keeps the kernel from restarting an interrupted system call at the new address.
            call.orig_rax = UINT64_MAX;
            call.rdi = option;
            call.rsi = argument;
            ::ptrace(PTRACE_SETREGS, pid_, nullptr, &call);
            has_called = run_to_edge_of_call() && run_to_edge_of_call();
            ::ptrace(PTRACE_SETREGS, pid_, nullptr, &before);
            // Stopping the process again brings it back to the point where the kernel delivers signals and restarts
            // system calls.
            is_stopped = stop();
        }
    }

private:
    static constexpr unsigned long long code_segment_64 = 0x33;
    static constexpr int at_edge_of_call = SIGTRAP | 0x80;

    /// Takes it to a stop in which no signal is being delivered. False if it has died.
    bool stop() {
        do {
            ::ptrace(PTRACE_INTERRUPT, pid_, nullptr, nullptr);
            if (status_) {
                const bool has_signal = !is_in_plain_stop() && WSTOPSIG(*status_) != at_edge_of_call;
                ::ptrace(PTRACE_CONT, pid_, nullptr, long{has_signal ? WSTOPSIG(*status_) : 0});
            }
        } while (wait() && !is_in_plain_stop());
        return status_.has_value();
    }

    /// To the entry of a system call, or to its exit.
    bool run_to_edge_of_call() {
        // The interrupt that stop() has asked for may still be due, if the process was stopped already.
        do {
            ::ptrace(PTRACE_SYSCALL, pid_, nullptr, nullptr);
        } while (wait() && is_in_plain_stop());
        return status_ && WSTOPSIG(*status_) == at_edge_of_call;
    }

    [[nodiscard]] bool is_in_plain_stop() const { return status_.value_or(0) >> 16 == PTRACE_EVENT_STOP; }

    bool wait() {
        int status = 0;
        const bool is_stopped = TEMP_FAILURE_RETRY(::waitpid(pid_, &status, __WALL)) == pid_ && WIFSTOPPED(status);
        status_ = is_stopped ? std::optional(status) : std::nullopt;
        return is_stopped;
    }

    /// Searches the code that the kernel maps into every process, which always has such an instruction.
    [[nodiscard]] std::optional<std::uint64_t> find_syscall_instruction() const {
        const auto mappings = parse_mappings(read_proc(pid_, "maps"));
        const auto vdso = std::ranges::find(mappings, "[vdso]", &Mapping::module);
        if (vdso == mappings.end()) {
            return std::nullopt;
        }
        std::string code(vdso->end - vdso->begin, '\0');
        const Descriptor memory(::open(("/proc/" + std::to_string(pid_) + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
        const bool is_read = ::pread(memory.get(), code.data(), code.size(), static_cast<off_t>(vdso->begin)) > 0;
        const auto place = is_read ? code.find("\x0f\x05") : std::string::npos;
        return place == std::string::npos ? std::nullopt : std::optional(vdso->begin + place);
    }

    pid_t pid_;
    bool is_seized_;
    /// From waitpid, while it is stopped.
    std::optional<int> status_;
};

void name_tracer(const NamingRequest& request) {
    Tracee(request.tracee).call_prctl(PR_SET_PTRACER, static_cast<unsigned long>(request.tracer));
}

#else

void name_tracer(const NamingRequest& /*request*/) {}

#endif

bool receive_request(const Descriptor& line, NamingRequest& request) {
    return TEMP_FAILURE_RETRY(::recv(line.get(), &request, sizeof request, MSG_WAITALL)) == sizeof request;
}

bool send_request(const Descriptor& line, const NamingRequest& request) {
    return TEMP_FAILURE_RETRY(::send(line.get(), &request, sizeof request, MSG_NOSIGNAL)) == sizeof request;
}

} // namespace

int yama_scope() {
    try {
        const auto text = read_file("/proc/sys/kernel/yama/ptrace_scope", 16).value_or("");
        return static_cast<int>(parse_integer(trim(text)).value_or(0));
    } catch (const std::system_error&) {
        return 0;
    }
}

Descriptor open_yama_socket() {
    auto ends = make_socket_pair();
    // This runs on a thread, because a process that is blocked in the kernel cannot be stopped until it returns.
    std::thread([line = std::move(ends[0])] {
        for (NamingRequest request; receive_request(line, request); send_request(line, request)) {
            name_tracer(request);
        }
    }).detach();
    return std::move(ends[1]);
}

void have_keeper_named(const Descriptor& line, pid_t pid) {
    static std::mutex one_at_a_time;
    const std::lock_guard lock(one_at_a_time);
    if (NamingRequest request{pid, ::getppid()}; send_request(line, request)) {
        receive_request(line, request);
    }
}

} // namespace rdv::launch
