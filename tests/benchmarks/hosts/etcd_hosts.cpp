// Simulated hosts that wire up through etcd's gRPC API. It cannot append, so a key's records share a prefix.
#include <absl/synchronization/mutex.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/impl/codegen/client_unary_call.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/sync_stream.h>

#include "etcd.pb.h"
#include "tests/benchmarks/hosts/store_hosts.h"

namespace rdv::bench {
namespace {

class Etcd {
public:
    explicit Etcd(const std::string& port) {
        grpc::ChannelArguments arguments;
        arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
        arguments.SetMaxReceiveMessageSize(-1);
        channel_ = grpc::CreateCustomChannel("ipv4:127.0.0.1:" + port, grpc::InsecureChannelCredentials(), arguments);
        read("nothing/", {});
    }

    void enter(const std::string& round, const std::string& key, std::uint32_t host, const std::string& record,
               std::uint32_t hosts) {
        grpc::ClientContext context;
        const std::unique_ptr<grpc::ClientReaderWriter<etcd::Watch, etcd::Unread>> watch(
            grpc::internal::ClientReaderWriterFactory<etcd::Watch, etcd::Unread>::Create(
                channel_.get(), {"/etcdserverpb.Watch/Watch", grpc::internal::RpcMethod::BIDI_STREAMING}, &context));
        etcd::Watch start;
        start.mutable_start()->set_key(round + "/all");
        etcd::Unread news;
        const bool watching = watch->Write(start) && watch->Read(&news);
        if (put_and_count(key + std::to_string(host), record, round + "/count") == hosts) {
            etcd::Put all;
            all.set_key(round + "/all");
            call<etcd::Unread>("/etcdserverpb.KV/Put", all);
        }
        if (!watching || !watch->Read(&news)) {
            fail("the watch ended: " + watch->Finish().error_message());
        }
        context.TryCancel();
    }

    void read(const std::string& key, const OnRecords& on_records) {
        etcd::Range range;
        range.set_key(key);
        range.set_end(key + "~");
        range.set_serializable(true);
        const auto found = call<etcd::RangeResult>("/etcdserverpb.KV/Range", range);
        for (const auto& pair : found.pairs()) {
            on_records(pair.value());
        }
    }

private:
    std::int64_t put_and_count(const std::string& key, const std::string& value, const std::string& counter) {
        etcd::Transaction transaction;
        auto& put = *transaction.add_then()->mutable_put();
        put.set_key(key);
        put.set_value(value);
        transaction.add_then()->mutable_put()->set_key(counter);
        transaction.add_then()->mutable_read()->set_key(counter);
        return call<etcd::TransactionResult>("/etcdserverpb.KV/Txn", transaction).results(2).read().pairs(0).version();
    }

    template <typename Response, typename Request> Response call(const char* method, const Request& request) {
        grpc::ClientContext context;
        context.set_wait_for_ready(true);
        Response response;
        const auto status = grpc::internal::BlockingUnaryCall(
            channel_.get(), {method, grpc::internal::RpcMethod::NORMAL_RPC}, &context, request, &response);
        if (!status.ok()) {
            fail(method + (": " + status.error_message()));
        }
        return response;
    }

    std::shared_ptr<grpc::Channel> channel_;
};

} // namespace
} // namespace rdv::bench

int main(int argc, char** argv) {
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore); // As rdv does.
    rdv::bench::play_store_hosts<rdv::bench::Etcd>({argc, argv});
}
