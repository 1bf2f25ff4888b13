// What staging and collecting share: one hub, the sender or the collector, talks with many parts over two streams.
#pragma once

#include "launcher/files/marks.h"
#include "transport/chunks.h"

namespace rdv::launch {

/// What the owner of one end of a transfer gives it. No callback may destroy that end.
struct Transfer {
    Lease& lease;
    std::uint64_t step_id = 0;
    /// Optional.
    Marks::OnMade on_mark;
    /// One of these two runs, unless the step fails elsewhere. `failed` gets the cause.
    Action done;
    std::function<void(const std::string&)> failed;
};

/// It must live until the step ends, since the other end may not yet have heard that its last chunk was taken.
class TransferEnd {
public:
    TransferEnd(const TransferEnd&) = delete;
    TransferEnd& operator=(const TransferEnd&) = delete;
    virtual ~TransferEnd() = default;

protected:
    struct Hub {
        std::uint32_t parts = 0;
    };
    struct Part {
        std::uint32_t number = 0;
    };

    TransferEnd(Transfer transfer, const std::string& name, Hub hub);
    TransferEnd(Transfer transfer, const std::string& name, Part part);

    /// An exception from these two fails the transfer.
    virtual void receive(std::uint32_t source, const std::string& bytes) = 0;
    /// Runs after each chunk that has come, or has been taken.
    virtual void send_more() = 0;

    /// Runs `work` and then send_more, unless the transfer is over.
    void advance(const Action& work = {});
    void succeed();
    [[nodiscard]] ChunkWriter& out() { return out_; }
    [[nodiscard]] Marks& marks() { return marks_; }

    template <typename Message> [[nodiscard]] static Message parse(const std::string& bytes) {
        Message message;
        if (!message.ParseFromString(bytes)) {
            throw std::runtime_error("a chunk was damaged on the way");
        }
        return message;
    }

private:
    TransferEnd(Transfer transfer, const std::string& name, bool is_hub, std::uint32_t source, std::uint32_t readers);
    void handle(const v1::Error& error);
    void fail(const std::string& cause);

    Transfer transfer_;
    Marks marks_;
    bool over_ = false;
    ChunkWriter out_;
    ChunkReader in_;
};

/// The id from which the marks of a step's transfer get their names.
[[nodiscard]] std::string transfer_id(std::uint64_t step_id, const std::string& name);

/// A chunk is in the server's memory once for each part, so larger steps get smaller ones.
[[nodiscard]] std::size_t chunk_bytes(std::uint32_t parts);

/// "300 bytes", "1.5 MB".
[[nodiscard]] std::string readable_size(std::uint64_t bytes);

} // namespace rdv::launch
