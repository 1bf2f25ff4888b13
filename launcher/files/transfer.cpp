#include "launcher/files/transfer.h"

#include <algorithm>

#include <fmt/core.h>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

Marks::OnMade on_the_loop(const Worker& worker, const Marks::OnMade& on_mark) {
    if (!on_mark) {
        return {};
    }
    return [post = worker.poster(), on_mark](const std::filesystem::path& mark) {
        post([on_mark, mark] { on_mark(mark); });
    };
}

} // namespace

TransferEnd::TransferEnd(Transfer transfer, std::string name)
    : transfer_(std::move(transfer)), name_(std::move(name)), worker_(transfer_.loop),
      marks_(worker_.keep<Marks>(fmt::format("{} {:x}", name_, transfer_.step_id),
                                 on_the_loop(worker_, transfer_.on_mark))) {}

ChunkStream TransferEnd::stream(const std::string& direction, std::uint64_t writer) const {
    return {transfer_.step_id, name_ + "/" + direction, writer};
}

void TransferEnd::advance(const Action& action) {
    try {
        if (!over_ && action) {
            action();
        }
        if (!over_ && open_work_ == 0) {
            send_more();
        }
        transfer_.progressed();
    } catch (const std::exception& error) {
        fail(error.what());
    }
}

void TransferEnd::succeed() {
    on_files([&marks = marks_] { marks.remove_all(); },
             [this] {
                 over_ = true;
                 transfer_.done();
             });
}

void TransferEnd::handle(const v1::Error& error) {
    over_ |= error.has_failure();
    fail(error.message());
}

void TransferEnd::fail(const std::string& cause) {
    if (!std::exchange(over_, true)) {
        tell_other_ends(cause);
        transfer_.failed(cause);
    }
}

std::size_t chunk_bytes(std::uint32_t parts) {
    return std::clamp(32 * limits::mebibyte / std::max(parts, 1U), limits::mebibyte / 16, limits::mebibyte / 2);
}

std::string readable_size(std::uint64_t bytes) {
    return bytes < 100'000 ? counted(bytes, "byte") : fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6);
}

} // namespace rdv::launch
