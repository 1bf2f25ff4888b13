// The program's MPI, reached through its table of callbacks. A failed MPI call throws RDV_MPI.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <rdv/mpi_calls.h>

#include "client-lib/src/messages.h"

namespace rdv::client {

class Mpi {
public:
    explicit Mpi(const rdv_mpi_calls* calls);

    const rdv_mpi_calls* operator->() const { return &calls_; }
    void check(int code, const char* function) const;

    /// Such as "Open MPI v4.1.4".
    [[nodiscard]] std::string name() const;
    [[nodiscard]] bool is_open_mpi() const { return name().starts_with("Open MPI"); }
    [[nodiscard]] std::string open_port() const;
    void copy_error_handler(int from, int to) const;

private:
    rdv_mpi_calls calls_;
};

/// Owns a communicator.
class Comm {
public:
    Comm(const Mpi& mpi, int handle) : mpi_(mpi), handle_(handle) {}
    Comm(Comm&& other) noexcept : mpi_(other.mpi_), handle_(other.release()) {}
    Comm& operator=(Comm&& other) noexcept;
    ~Comm();

    /// A duplicate of `original` whose errors are returned.
    static Comm copy_of(const Mpi& mpi, int original);
    /// One side accepts on `port`; the result is an intercommunicator.
    [[nodiscard]] Comm accept_or_connect(const std::string& port, bool accept) const;
    [[nodiscard]] Comm merge(bool high) const;
    /// The ranks that give the same `color`, which is 0 or more.
    [[nodiscard]] Comm split(int color) const;

    [[nodiscard]] int get() const { return handle_; }
    [[nodiscard]] int release() { return std::exchange(handle_, mpi_->comm_null); }
    /// Gives up ownership to the program, with the error handler of the program's communicator `model`.
    [[nodiscard]] int hand_over(int model);

private:
    Mpi mpi_;
    int handle_;
};

/// Owns a port.
class Port {
public:
    explicit Port(const Mpi& mpi) : mpi_(mpi), name_(mpi.open_port()) {}
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port() { mpi_->close_port(name_.c_str()); }

    [[nodiscard]] const std::string& name() const { return name_; }

private:
    Mpi mpi_;
    std::string name_;
};

/// Collective steps among the ranks of an intracommunicator. Ranks that wait in them sleep.
class Collectives {
public:
    Collectives(const Mpi& mpi, int comm);

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return size_; }
    [[nodiscard]] bool is_root() const { return rank_ == 0; }

    [[nodiscard]] int allreduce_min(int own) const;
    [[nodiscard]] std::string broadcast(std::string bytes, int root = 0) const;
    [[nodiscard]] std::vector<std::string> gather(const std::string& own) const;

    /// Every rank runs `step`. If it throws on any, all throw the error of the first such rank.
    void together(const std::function<void()>& step) const;
    /// Like together(), for a step that can fail on one rank and leave the others stuck inside MPI. That rank waits a
    /// few seconds for them and then throws, or with `ends_if_alone` ends its process.
    void together_or_alone(const std::function<void()>& step, bool ends_if_alone) const;
    /// The root runs `step`, and all get its result or its error.
    std::string from_root(const std::function<std::string()>& step) const;

private:
    /// False if the deadline came first.
    bool sleep_until_done(int request, Clock::time_point deadline = Clock::time_point::max()) const;
    void agree(const std::function<void()>& step, bool may_strand) const;

    Mpi mpi_;
    int comm_;
    int rank_ = 0;
    int size_ = 0;
};

} // namespace rdv::client
