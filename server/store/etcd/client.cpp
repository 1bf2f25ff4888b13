#include "server/store/etcd/client.h"

#include <fmt/core.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include "support/text.h"
#include "transport/wire_grpc.h"

namespace rdv::etcd {
namespace {

std::string content_of(const std::string& path) {
    const auto content = path.empty() ? "" : read_file(path, std::size_t{1} << 20);
    if (!content) {
        throw std::runtime_error(fmt::format("the file {}, which is needed for etcd, does not exist", in_quotes(path)));
    }
    return *content;
}

/// Tokens expire, and do not survive a change of etcd's users.
bool wants_new_token(const grpc::Status& status) {
    return status.error_code() == grpc::UNAUTHENTICATED ||
           status.error_message().find("revision of auth store is old") != std::string::npos;
}

} // namespace

Range everything_under(const std::string& prefix) {
    Range range;
    range.set_key(prefix);
    range.set_end(prefix);
    ++range.mutable_end()->back();
    return range;
}

void add_put(Transaction& transaction, const std::string& key, std::string_view value, std::int64_t lease) {
    auto& put = *transaction.add_then()->mutable_put();
    put.set_key(key);
    put.set_value(std::string(value));
    put.set_lease(lease);
}

void require_value(Transaction& transaction, const std::string& key, const std::string& value) {
    auto& condition = *transaction.add_conditions();
    condition.set_key(key);
    condition.set_target(Condition::VALUE);
    condition.set_value(value);
}

void require_absent(Transaction& transaction, const std::string& key) {
    auto& condition = *transaction.add_conditions();
    condition.set_key(key);
    condition.set_target(Condition::CREATE_REVISION);
    condition.set_create_revision(0);
}

Client::Client(const Settings& settings, std::chrono::milliseconds timeout)
    : endpoints_(settings.endpoints), timeout_(timeout), ca_(content_of(settings.ca_file)),
      certificate_(content_of(settings.certificate_file)), key_(content_of(settings.key_file)) {
    const auto password = content_of(settings.password_file);
    login_.set_user(settings.user);
    login_.set_password(password.substr(0, password.find_first_of("\r\n")));
}

grpc::Status Client::exchange(const char* method, const std::string& request, std::string& answer) {
    if (!channel_) {
        const bool has_tls = !ca_.empty() || !certificate_.empty();
        channel_ = grpc::CreateCustomChannel(target_of(endpoints_[failures_ % endpoints_.size()]),
                                             has_tls ? grpc::SslCredentials({ca_, key_, certificate_})
                                                     : grpc::InsecureChannelCredentials(),
                                             client_channel_arguments());
    }
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + timeout_);
    // A member without a leader then says so at once, instead of letting the call run out of time.
    context.AddMetadata("hasleader", "true");
    if (!token_.empty()) {
        context.AddMetadata("token", token_);
    }
    grpc::CompletionQueue queue;
    grpc::Slice slice(request);
    const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(&context, method, {&slice, 1}, &queue);
    grpc::ByteBuffer buffer;
    grpc::Status status;
    call->StartCall();
    call->Finish(&buffer, &status, &status);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    answer = to_string(buffer);
    return status;
}

void Client::fail(const grpc::Status& status) {
    const auto code = status.error_code();
    const auto member = endpoints_[failures_ % endpoints_.size()].text();
    const auto cause = last_clause(status.error_message());
    const bool is_busy = cause == "too many requests";
    if (code == grpc::INVALID_ARGUMENT || code == grpc::PERMISSION_DENIED || code == grpc::UNAUTHENTICATED ||
        code == grpc::FAILED_PRECONDITION || code == grpc::NOT_FOUND || code == grpc::UNIMPLEMENTED ||
        (code == grpc::RESOURCE_EXHAUSTED && !is_busy)) {
        throw Refused(fmt::format("etcd at {} refuses: {}", member, cause));
    }
    channel_.reset();
    ++failures_;
    throw Unavailable(fmt::format("etcd has no quorum or cannot be reached ({}: {})", member, cause));
}

std::string Client::call_logged_in(const char* method, const std::string& request) {
    std::string answer;
    for (bool is_retry = false;; is_retry = true) {
        if (token_.empty() && !login_.user().empty()) {
            const auto status = exchange("/etcdserverpb.Auth/Authenticate", login_.SerializeAsString(), answer);
            if (!status.ok()) {
                fail(status);
            }
            Token token;
            token_ = token.ParseFromString(answer) ? token.token() : "";
        }
        const auto status = exchange(method, request, answer);
        if (status.ok()) {
            return answer;
        }
        if (is_retry || !wants_new_token(status)) {
            fail(status);
        }
        token_.clear();
    }
}

template <typename Result> Result Client::call(const char* method, const google::protobuf::Message& request) {
    Result result;
    if (!result.ParseFromString(call_logged_in(method, request.SerializeAsString()))) {
        throw Refused("what answers at etcd's address does not speak its v3 API");
    }
    return result;
}

RangeResult Client::read(const Range& range) {
    return call<RangeResult>("/etcdserverpb.KV/Range", range);
}

TransactionResult Client::commit(const Transaction& transaction) {
    return call<TransactionResult>("/etcdserverpb.KV/Txn", transaction);
}

Lease Client::grant(std::chrono::seconds duration) {
    Grant grant;
    grant.set_seconds(duration.count());
    return call<Lease>("/etcdserverpb.Lease/LeaseGrant", grant);
}

Lease Client::keep_alive(std::int64_t lease) {
    LeaseId id;
    id.set_id(lease);
    // It is a stream, but one message each way is the same on the wire as a plain call.
    return call<Lease>("/etcdserverpb.Lease/LeaseKeepAlive", id);
}

void Client::revoke(std::int64_t lease) {
    LeaseId id;
    id.set_id(lease);
    try {
        call<Lease>("/etcdserverpb.Lease/LeaseRevoke", id);
    } catch (const Refused&) {
        // The lease has ended already, or will expire by itself.
    }
}

} // namespace rdv::etcd
