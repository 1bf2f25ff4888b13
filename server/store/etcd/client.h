// Blocking calls to an etcd cluster. After a failure the next call goes to the next member.
#pragma once

#include <chrono>
#include <memory>

#include "etcd.pb.h"
#include "server/store/etcd/settings.h"

namespace grpc {
class Channel;
class Status;
} // namespace grpc

namespace rdv::etcd {

/// No answer came, so the call may or may not have taken effect. Trying again may help.
class Unavailable : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// etcd has refused the call, which has had no effect.
class Refused : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

[[nodiscard]] Range everything_under(const std::string& prefix);
void add_put(Transaction& transaction, const std::string& key, std::string_view value, std::int64_t lease = 0);
void require_value(Transaction& transaction, const std::string& key, const std::string& value);
void require_absent(Transaction& transaction, const std::string& key);

/// For one thread at a time.
class Client {
public:
    /// Reads the files that the settings name.
    Client(const Settings& settings, std::chrono::milliseconds timeout);

    [[nodiscard]] RangeResult read(const Range& range);
    TransactionResult commit(const Transaction& transaction);
    [[nodiscard]] Lease grant(std::chrono::seconds duration);
    [[nodiscard]] Lease keep_alive(std::int64_t lease);
    /// A lease that has ended already is no error.
    void revoke(std::int64_t lease);

private:
    template <typename Result> Result call(const char* method, const google::protobuf::Message& request);
    [[nodiscard]] std::string call_logged_in(const char* method, const std::string& request);
    [[nodiscard]] grpc::Status exchange(const char* method, const std::string& request, std::string& answer);
    [[noreturn]] void fail(const grpc::Status& status);

    std::vector<Address> endpoints_;
    std::chrono::milliseconds timeout_;
    std::string ca_;
    std::string certificate_;
    std::string key_;
    Login login_;
    std::string token_;
    std::size_t failures_ = 0;
    std::shared_ptr<grpc::Channel> channel_;
};

} // namespace rdv::etcd
