// The life of the handles in transport/client.h. With a garbled URI every call gets an answer, and needs no server.
#include <catch2/catch.hpp>

#include "transport/client.h"

namespace rdv {
namespace {

struct LeaseWithoutServer {
    LeaseWithoutServer() { request.mutable_get_status(); }

    /// Runs the loop until all earlier calls have had their answer.
    void run() { CHECK(Lease(link).call_and_wait(request).error().code() == v1::Error::BAD_URI); }

    EventLoop loop;
    ServerLink link{loop, "rdv://garbled"};
    std::optional<Lease> lease{std::in_place, link};
    v1::Request request;
    int answers = 0;
    const OnReply count = [this](const v1::Reply&) { ++answers; };
};

TEST_CASE_METHOD(LeaseWithoutServer, "only a call whose handle lives gets its answer") {
    auto kept = lease.value().call(request, count);
    kept = lease.value().call(request, count);
    static_cast<void>(lease.value().call(request, count));
    CHECK(kept.pending());
    loop.run_until([&] { return !kept.pending(); });
    run();
    CHECK(answers == 1);
}

TEST_CASE_METHOD(LeaseWithoutServer, "a lease takes its calls and its children's with it") {
    Lease child(lease.value(), 7);
    const auto own = lease.value().call(request, count);
    const auto childs = child.call(request, count);
    lease.reset();
    child.send(request, count);
    CHECK_FALSE(own.pending());
    CHECK_FALSE(childs.pending());
    run();
    CHECK(answers == 0);
}

TEST_CASE_METHOD(LeaseWithoutServer, "a callback may destroy its call and its lease") {
    Call call;
    call = lease.value().call(request, [&](const v1::Reply&) {
        call = {};
        lease.reset();
        ++answers;
    });
    lease.value().send(request, count);
    loop.run_until([&] { return !lease; });
    run();
    CHECK(answers == 1);
}

} // namespace
} // namespace rdv
