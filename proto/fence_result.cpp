#include "proto/fence_result.h"

#include <memory>
#include <stdexcept>

#include <google/protobuf/io/coded_stream.h>
#include <zstd.h>

#include "proto/limits.h"

namespace rdv {
namespace {

constexpr std::size_t worth_packing_bytes = 4096;
/// Small enough to unpack within the processor's cache, large enough to find the repeats.
constexpr std::size_t block_bytes = std::size_t{128} << 10;
constexpr int compression_level = 1;
/// Every host pays for each match when it unpacks, and endpoints have no short ones that are worth it.
constexpr int shortest_match = 7;

void add_block(v1::FenceResult& result, const v1::FenceResult& entries, ZSTD_CCtx* context) {
    const auto plain = entries.SerializeAsString();
    auto& block = *result.add_blocks();
    block.set_count(static_cast<std::uint32_t>(entries.data_size()));
    auto& frame = *block.mutable_frame();
    frame.resize(ZSTD_compressBound(plain.size()));
    frame.resize(ZSTD_compress2(context, frame.data(), frame.size(), plain.data(), plain.size()));
}

/// Opens block after block with one context and one buffer.
class Unpacker {
public:
    void open(const v1::FenceBlock& block, const std::function<void(std::string_view)>& use) {
        constexpr std::uint32_t entry_tag = v1::FenceResult::kDataFieldNumber << 3U | 2U;
        const auto plain = decompress(block.frame());
        google::protobuf::io::CodedInputStream input(reinterpret_cast<const std::uint8_t*>(plain.data()),
                                                     static_cast<int>(plain.size()));
        for (std::uint32_t i = 0; i < block.count(); ++i) {
            int size = 0;
            require(input.ReadTag() == entry_tag && input.ReadVarintSizeAsInt(&size) && input.Skip(size));
            use(plain.substr(static_cast<std::size_t>(input.CurrentPosition() - size), static_cast<std::size_t>(size)));
        }
        require(static_cast<std::size_t>(input.CurrentPosition()) == plain.size());
    }

private:
    static void require(bool intact) {
        if (!intact) {
            throw std::runtime_error("the server sent a damaged fence result");
        }
    }

    std::string_view decompress(const std::string& frame) {
        const auto size = ZSTD_getFrameContentSize(frame.data(), frame.size());
        require(size <= limits::fence_bytes);
        buffer_.resize(size);
        require(ZSTD_decompressDCtx(context_.get(), buffer_.data(), size, frame.data(), frame.size()) == size);
        return buffer_;
    }

    std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
    std::string buffer_;
};

} // namespace

void pack(v1::FenceResult& result) {
    if (result.ByteSizeLong() < worth_packing_bytes) {
        return;
    }
    const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, compression_level);
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_minMatch, shortest_match);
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
    v1::FenceResult entries;
    Unpacker().open(block, [&](std::string_view entry) { entries.add_data(entry.data(), entry.size()); });
    return entries;
}

void for_each_entry(const v1::FenceResult& result, const std::function<void(std::string_view)>& use) {
    for (const auto& entry : result.data()) {
        use(entry);
    }
    Unpacker unpacker;
    for (const auto& block : result.blocks()) {
        unpacker.open(block, use);
    }
}

void with_plain_entries(const v1::Reply& reply, const std::function<void(const v1::Reply&)>& use) {
    if (reply.fence().blocks().empty()) {
        use(reply);
        return;
    }
    v1::Reply plain;
    try {
        auto& entries = *plain.mutable_fence();
        for_each_entry(reply.fence(), [&](std::string_view entry) { entries.add_data(entry.data(), entry.size()); });
    } catch (const std::runtime_error& error) {
        plain.mutable_error()->set_code(v1::Error::SYSTEM);
        plain.mutable_error()->set_message(error.what());
    }
    use(plain);
}

} // namespace rdv
