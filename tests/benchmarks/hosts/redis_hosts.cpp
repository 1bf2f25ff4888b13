// Simulated hosts that wire up through Redis, with hiredis.
#include <hiredis/hiredis.h>

#include "tests/benchmarks/hosts/store_hosts.h"

namespace rdv::bench {
namespace {

class Redis {
public:
    explicit Redis(const std::string& port)
        : context_(::redisConnect("127.0.0.1", std::atoi(port.c_str())), ::redisFree) {
        context_->reader->maxbuf = 0; // Keeps its buffer from one reply to the next.
        send({"PING"});
        receive();
    }

    void enter(const std::string& round, const std::string& key, std::uint32_t /*host*/, const std::string& record,
               std::uint32_t hosts) {
        send({"APPEND", key, record});
        send({"INCR", round + "/count"});
        receive();
        // One entry in a stream wakes all its readers.
        if (receive()->integer == hosts) {
            send({"XADD", round + "/all", "*", "all", "here"});
        } else {
            send({"XREAD", "BLOCK", "0", "STREAMS", round + "/all", "0"});
        }
        receive();
    }

    void read(const std::string& key, const OnRecords& on_records) {
        send({"GET", key});
        const auto reply = receive();
        on_records({reply->str, reply->len});
    }

private:
    using Reply = std::unique_ptr<redisReply, decltype(&::freeReplyObject)>;

    void send(const std::vector<std::string_view>& words) {
        std::vector<const char*> starts;
        std::vector<std::size_t> sizes;
        for (const auto word : words) {
            starts.push_back(word.data());
            sizes.push_back(word.size());
        }
        ::redisAppendCommandArgv(context_.get(), static_cast<int>(words.size()), starts.data(), sizes.data());
    }

    Reply receive() {
        void* received = nullptr;
        if (::redisGetReply(context_.get(), &received) != REDIS_OK) {
            fail(context_->errstr);
        }
        Reply reply(static_cast<redisReply*>(received), ::freeReplyObject);
        if (reply->type == REDIS_REPLY_ERROR) {
            fail(reply->str);
        }
        return reply;
    }

    std::unique_ptr<redisContext, decltype(&::redisFree)> context_;
};

} // namespace
} // namespace rdv::bench

int main(int argc, char** argv) {
    rdv::bench::play_store_hosts<rdv::bench::Redis>({argc, argv});
}
