// A wire on a stream whose operations the test completes by hand.
#include <catch2/catch.hpp>

#include "transport/wire_grpc.h"

namespace rdv {
namespace {

// This serves all the unit tests, since they are one program.
const bool is_grpc_prepared = (prepare_grpc(), true);

class ManualStream : public Wire::Stream {
public:
    using Stream::opened;

    void complete_read() { (*std::exchange(read_, nullptr))(true); }

private:
    void start_read(grpc::ByteBuffer* /*message*/, void* tag) override {
        read_.reset(static_cast<Transport::Pump::Completion*>(tag));
    }
    void start_write(const grpc::ByteBuffer& /*message*/, void* /*tag*/) override { FAIL("nothing was sent"); }
    void input_ended() override { end(grpc::Status::CANCELLED); }
    void cancel() override { read_.reset(); }

    std::unique_ptr<Transport::Pump::Completion> read_;
};

// A gRPC server's shutdown waits for every stream to be released, and the loop does not run meanwhile.
TEST_CASE("a stream goes with its wire, without a turn of the loop") {
    auto stream = std::make_shared<ManualStream>();
    auto wire = std::make_unique<Wire>(stream);
    int messages = 0;
    wire->set_handlers({.received = [&](const std::string&) { ++messages; }});
    stream->opened();
    stream->complete_read();
    wire.reset();
    CHECK(messages == 1);
    CHECK(stream.use_count() == 1);
}

} // namespace
} // namespace rdv
