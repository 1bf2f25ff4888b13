// What staging and collecting share: one hub, the sender or the collector, talks with many parts through chunks.
// The chunks are handled on the loop, and the files on a worker.
#pragma once

#include "launcher/files/marks.h"
#include "support/worker.h"
#include "transport/chunks.h"

namespace rdv::launch {

/// What the owner of one end of a transfer gives it. The callbacks run on the loop, and none may destroy that end.
struct Transfer {
    EventLoop& loop;
    Lease& lease;
    std::uint64_t step_id = 0;
    /// Optional.
    Marks::OnMade on_mark;
    /// One of these two runs, unless the step ends first. `failed` gets the cause.
    Action done;
    std::function<void(const std::string&)> failed;
    /// Runs whenever a chunk has come, or has been taken.
    Action progressed = [] {};
};

/// It must live until the step ends, since the other end may not yet have heard that its last chunk was taken.
class TransferEnd {
public:
    TransferEnd(const TransferEnd&) = delete;
    TransferEnd& operator=(const TransferEnd&) = delete;
    virtual ~TransferEnd() = default;

protected:
    TransferEnd(Transfer transfer, std::string name);

    /// Runs after each event, unless work on the files is under way. An exception fails the transfer.
    virtual void send_more() = 0;
    /// Runs when the transfer fails. The other ends need it if they would not hear of that through the step.
    virtual void tell_other_ends(const std::string& /*cause*/) {}

    /// Runs `action` and then send_more, unless the transfer is over. An exception fails the transfer.
    void advance(const Action& action = {});
    /// Has the worker do `work`, and advances with `then`, which gets its result.
    template <typename Work, typename Then> void on_files(Work work, Then then) {
        ++open_work_;
        worker_.run(std::move(work), [this, then = std::move(then)](auto result) {
            --open_work_;
            advance([&] { hand_over(result, then); });
        });
    }
    /// A place for an object that only work on the files may touch.
    template <typename Object> [[nodiscard]] std::optional<Object>& keep() {
        return worker_.keep<std::optional<Object>>();
    }
    /// Only work on the files may touch these.
    [[nodiscard]] Marks& marks() { return marks_; }

    [[nodiscard]] const Transfer& transfer() const { return transfer_; }
    [[nodiscard]] ChunkStream stream(const std::string& direction, std::uint64_t writer = 0) const;
    /// Removes the marks first.
    void succeed();
    void fail(const std::string& cause);
    /// Fails the transfer, unless the error only says that the step has ended.
    void handle(const v1::Error& error);

    template <typename Message> [[nodiscard]] static Message parse(const std::string& bytes) {
        Message message;
        if (!message.ParseFromString(bytes)) {
            throw std::runtime_error("a chunk was damaged on the way");
        }
        return message;
    }

private:
    template <typename Result, typename Then> static void hand_over(std::future<Result>& result, const Then& then) {
        if constexpr (std::is_void_v<Result>) {
            result.get();
            then();
        } else {
            then(result.get());
        }
    }

    Transfer transfer_;
    std::string name_;
    Worker worker_;
    Marks& marks_;
    std::size_t open_work_ = 0;
    bool over_ = false;
};

/// A chunk is in the server's memory once for each part, so larger steps get smaller ones.
[[nodiscard]] std::size_t chunk_bytes(std::uint32_t parts);

/// "300 bytes", "1.5 MB".
[[nodiscard]] std::string readable_size(std::uint64_t bytes);

} // namespace rdv::launch
