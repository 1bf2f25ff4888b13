// Simulated hosts that wire up through PyTorch's TCPStore. With a port as its only argument, it is the server.
// scripts/bench compiles it against libtorch.
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <unistd.h>

#include "tests/benchmarks/hosts/store_hosts.h"

namespace rdv::bench {
namespace {

c10d::TCPStoreOptions options_for(const std::string& port, bool is_server) {
    return {.port = static_cast<std::uint16_t>(std::atoi(port.c_str())), .isServer = is_server, .waitWorkers = false};
}

class TcpStore {
public:
    explicit TcpStore(const std::string& port) : store_("127.0.0.1", options_for(port, false)) {}

    void enter(const std::string& round, const std::string& key, std::uint32_t /*host*/, const std::string& record,
               std::uint32_t hosts) {
        store_.append(key, {record.begin(), record.end()});
        store_.barrier(round + "/all", hosts, store_.getTimeout());
    }

    void read(const std::string& key, const OnRecords& on_records) {
        const auto value = store_.get(key);
        on_records({reinterpret_cast<const char*>(value.data()), value.size()});
    }

private:
    c10d::TCPStore store_;
};

} // namespace
} // namespace rdv::bench

int main(int argc, char** argv) {
    if (argc == 2) {
        const c10d::TCPStore server("127.0.0.1", rdv::bench::options_for(argv[1], true));
        std::cout << "serving" << std::endl;
        return ::pause();
    }
    rdv::bench::play_store_hosts<rdv::bench::TcpStore>({argc, argv});
}
