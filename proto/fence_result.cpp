#include "proto/fence_result.h"

#include <memory>
#include <stdexcept>

#include <zstd.h>

#include "proto/limits.h"

namespace rdv {
namespace {

constexpr std::size_t worth_packing_bytes = 4096;
/// Small enough to unpack within the processor's cache, large enough to find the repeats.
constexpr std::size_t block_bytes = std::size_t{128} << 10;
constexpr int compression_level = 1;

void add_block(v1::FenceResult& result, const v1::FenceResult& entries, ZSTD_CCtx* context) {
    const auto plain = entries.SerializeAsString();
    auto& block = *result.add_blocks();
    block.set_count(static_cast<std::uint32_t>(entries.data_size()));
    auto& frame = *block.mutable_frame();
    frame.resize(ZSTD_compressBound(plain.size()));
    frame.resize(ZSTD_compressCCtx(context, frame.data(), frame.size(), plain.data(), plain.size(), compression_level));
}

} // namespace

void pack(v1::FenceResult& result) {
    if (result.ByteSizeLong() < worth_packing_bytes) {
        return;
    }
    const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
    v1::FenceResult entries;
    std::size_t bytes = 0;
    for (auto& data : *result.mutable_data()) {
        bytes += data.size();
        entries.add_data(std::move(data));
        if (bytes >= block_bytes) {
            add_block(result, entries, context.get());
            entries.Clear();
            bytes = 0;
        }
    }
    if (entries.data_size() > 0) {
        add_block(result, entries, context.get());
    }
    result.clear_data();
}

v1::FenceResult unpack(const v1::FenceBlock& block) {
    const auto& frame = block.frame();
    const auto size = ZSTD_getFrameContentSize(frame.data(), frame.size());
    v1::FenceResult entries;
    if (size <= limits::fence_bytes) {
        std::string plain(size, '\0');
        if (ZSTD_decompress(plain.data(), plain.size(), frame.data(), frame.size()) == size &&
            entries.ParseFromString(plain) && static_cast<std::uint32_t>(entries.data_size()) == block.count()) {
            return entries;
        }
    }
    throw std::runtime_error("the server sent a damaged fence result");
}

void with_plain_entries(const v1::Reply& reply, const std::function<void(const v1::Reply&)>& use) {
    if (reply.fence().blocks().empty()) {
        use(reply);
        return;
    }
    v1::Reply plain;
    try {
        for (const auto& block : reply.fence().blocks()) {
            auto entries = unpack(block);
            for (auto& data : *entries.mutable_data()) {
                plain.mutable_fence()->add_data(std::move(data));
            }
        }
    } catch (const std::runtime_error& error) {
        plain.mutable_error()->set_code(v1::Error::SYSTEM);
        plain.mutable_error()->set_message(error.what());
    }
    use(plain);
}

} // namespace rdv
