// What all simulated hosts share: their arguments, the steps that the benchmark asks for, and the check.
//
// usage: *_hosts SERVER ENDPOINTS FIRST COUNT
// The process plays COUNT hosts from number FIRST on. It reads one step a line, and answers "step N ended at T",
// with T in nanoseconds of the monotonic clock. A wrong result ends it with status 1.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <sys/resource.h>

namespace rdv::bench {

[[noreturn]] inline void fail(const std::string& why) {
    std::cerr << why + "\n";
    std::_Exit(1);
}

struct Plan {
    Plan(int argc, char** argv) {
        if (argc != 5) {
            fail("the arguments are SERVER ENDPOINTS FIRST COUNT; scripts/bench gives them");
        }
        server = argv[1];
        first = static_cast<std::uint32_t>(std::atol(argv[3]));
        count = static_cast<std::uint32_t>(std::atol(argv[4]));
        std::ifstream file(argv[2], std::ios::binary);
        for (std::uint32_t size = 0; file.read(reinterpret_cast<char*>(&size), sizeof size);) {
            file.read(endpoints.emplace_back(size, '\0').data(), size);
        }
        if (first + count > hosts()) {
            fail(std::string(argv[2]) + " holds the endpoints of too few hosts");
        }
        rlimit limit{};
        ::getrlimit(RLIMIT_NOFILE, &limit);
        limit.rlim_cur = limit.rlim_max;
        ::setrlimit(RLIMIT_NOFILE, &limit);
    }

    [[nodiscard]] std::uint32_t hosts() const { return static_cast<std::uint32_t>(endpoints.size()); }

    std::string server;
    std::uint32_t first = 0;
    std::uint32_t count = 0;
    /// For each host of all processes, the endpoints of its ranks.
    std::vector<std::string> endpoints;
};

struct Step {
    /// Counts from 1, and keeps the rounds' keys apart.
    std::uint32_t number = 0;
    std::string name;
    std::uint32_t amount = 0;

    /// The wire-up's steps are "plain", "packed" and "unpacked". Their amount is the stride of the check.
    [[nodiscard]] bool compresses() const { return name != "plain"; }
    [[nodiscard]] bool unpacks() const { return name == "unpacked"; }
};

/// `idle` runs after each answer, and may return once there is input.
inline void serve_steps(
    const std::function<void(const Step&)>& run, const std::function<void()>& idle = [] {}) {
    std::cout << "ready" << std::endl;
    Step step;
    for (std::string line; std::getline(std::cin, line); idle()) {
        ++step.number;
        std::istringstream(line) >> step.name >> step.amount;
        run(step);
        const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
        std::cout << "step " << step.number << " ended at " << now.count() << std::endl;
    }
}

/// What one host has received in one round. Each sender must come once and with the right size.
/// The bytes of every `stride`th are compared, so 1 compares all.
class Receipt {
public:
    Receipt(const Plan& plan, std::uint32_t receiver, std::uint32_t stride)
        : plan_(plan), receiver_(receiver), stride_(stride), missing_(plan.hosts(), true) {}

    void take(std::uint32_t sender, std::string_view endpoints) {
        take_unopened(sender);
        const auto& sent = plan_.endpoints[sender];
        if (endpoints.size() != sent.size() || ((sender + receiver_) % stride_ == 0 && endpoints != sent)) {
            refuse("wrong endpoints for host " + std::to_string(sender));
        }
    }

    void take_unopened(std::uint32_t sender) {
        if (sender >= missing_.size() || !missing_[sender]) {
            refuse("a surplus entry for host " + std::to_string(sender));
        }
        missing_[sender] = false;
        ++taken_;
    }

    void check_is_whole() const {
        if (taken_ != missing_.size()) {
            refuse("the endpoints of only " + std::to_string(taken_) + " hosts");
        }
    }

private:
    [[noreturn]] void refuse(const std::string& what) const {
        fail("host " + std::to_string(receiver_) + " received " + what);
    }

    const Plan& plan_;
    std::uint32_t receiver_;
    std::uint32_t stride_;
    std::vector<bool> missing_;
    std::size_t taken_ = 0;
};

} // namespace rdv::bench
