#include "launcher/files/transfer.h"

#include <algorithm>

#include <fmt/core.h>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv::launch {

TransferEnd::TransferEnd(Transfer transfer, const std::string& name, Hub hub)
    : TransferEnd(std::move(transfer), name, true, 0, hub.parts) {}

TransferEnd::TransferEnd(Transfer transfer, const std::string& name, Part part)
    : TransferEnd(std::move(transfer), name, false, part.number, 1) {}

TransferEnd::TransferEnd(Transfer transfer, const std::string& name, bool is_hub, std::uint32_t source,
                         std::uint32_t readers)
    : transfer_(std::move(transfer)), marks_(transfer_id(transfer_.step_id, name), transfer_.on_mark),
      out_(
          transfer_.lease, {transfer_.step_id, name + (is_hub ? "/from-hub" : "/to-hub")}, source, {readers},
          [this] { advance(); }, [this](const v1::Error& error) { handle(error); }),
      in_(
          transfer_.lease, {transfer_.step_id, name + (is_hub ? "/to-hub" : "/from-hub")},
          [this](const v1::Chunk& chunk) {
              advance([&] {
                  receive(chunk.source(), chunk.data());
                  in_.take();
              });
          },
          [this](const v1::Error& error) { handle(error); }) {}

void TransferEnd::advance(const Action& work) {
    try {
        if (!over_ && work) {
            work();
        }
        if (!over_) {
            send_more();
        }
    } catch (const std::exception& error) {
        fail(error.what());
    }
}

void TransferEnd::succeed() {
    marks_.remove_all();
    if (!std::exchange(over_, true)) {
        transfer_.done();
    }
}

void TransferEnd::handle(const v1::Error& error) {
    if (error.has_failure()) {
        over_ = true;
    }
    fail(error.message());
}

void TransferEnd::fail(const std::string& cause) {
    if (!std::exchange(over_, true)) {
        transfer_.failed(cause);
    }
}

std::string transfer_id(std::uint64_t step_id, const std::string& name) {
    return fmt::format("{} {:x}", name, step_id);
}

std::size_t chunk_bytes(std::uint32_t parts) {
    return std::clamp(32 * limits::mebibyte / std::max(parts, 1U), limits::mebibyte / 16, limits::mebibyte / 2);
}

std::string readable_size(std::uint64_t bytes) {
    return bytes < 100'000 ? counted(bytes, "byte") : fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6);
}

} // namespace rdv::launch
