#include "transport/fence_result.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>

#include <google/protobuf/io/coded_stream.h>
#include <zstd.h>

#include "proto/error_reply.h"
#include "proto/limits.h"

namespace rdv {
namespace {

constexpr std::size_t worth_packing_bytes = 4096;
/// Small enough to unpack within the processor's cache, large enough to find the repeats.
constexpr std::size_t block_bytes = std::size_t{128} << 10;
constexpr int compression_level = 1;
/// Each match costs time on every host that unpacks, and short matches save too little in endpoints to be worth that.
constexpr int shortest_match = 7;
/// Columns are unpacked byte by byte. That pays only if there are many entries, and they differ in few of their bytes.
constexpr int fewest_entries_for_columns = 8;
constexpr std::size_t model_bytes_per_column = 3;

using Entries = google::protobuf::RepeatedPtrField<std::string>;
using OnEntry = std::function<void(std::string_view)>;

/// The offsets at which the entries differ, if they are alike as hosts' endpoints are: of one size, and mostly equal.
std::optional<std::vector<std::uint32_t>> varying_offsets(const Entries& entries) {
    const auto& model = entries[0];
    if (entries.size() < fewest_entries_for_columns || model.empty() ||
        std::ranges::any_of(entries, [&](const std::string& entry) { return entry.size() != model.size(); })) {
        return std::nullopt;
    }
    std::vector<char> differences(model.size());
    for (const auto& entry : entries) {
        for (std::size_t offset = 0; offset < model.size(); ++offset) {
            differences[offset] = static_cast<char>(differences[offset] | (entry[offset] ^ model[offset]));
        }
    }
    std::vector<std::uint32_t> offsets;
    for (std::uint32_t offset = 0; offset < model.size(); ++offset) {
        if (differences[offset] != 0) {
            offsets.push_back(offset);
        }
    }
    return offsets.size() * model_bytes_per_column <= model.size() ? std::optional(offsets) : std::nullopt;
}

class Packer {
public:
    Packer() {
        ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, compression_level);
        ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_minMatch, shortest_match);
    }

    v1::FenceBlock close(const v1::FenceResult& entries) {
        v1::FenceBlock block;
        block.set_count(static_cast<std::uint32_t>(entries.data_size()));
        const auto offsets = varying_offsets(entries.data());
        if (!offsets) {
            block.set_frame(compress(entries.SerializeAsString()));
            return block;
        }
        std::string columns;
        for (const auto offset : *offsets) {
            for (const auto& entry : entries.data()) {
                columns += entry[offset];
            }
        }
        block.set_frame(compress(columns));
        block.set_model(entries.data(0));
        block.mutable_varying()->Add(offsets->begin(), offsets->end());
        return block;
    }

private:
    std::string compress(const std::string& plain) {
        std::string frame(ZSTD_compressBound(plain.size()), '\0');
        frame.resize(ZSTD_compress2(context_.get(), frame.data(), frame.size(), plain.data(), plain.size()));
        return frame;
    }

    std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context_{ZSTD_createCCtx(), ZSTD_freeCCtx};
};

/// Opens block after block with one context and one buffer.
class Unpacker {
public:
    void open(const v1::FenceBlock& block, const OnEntry& use) {
        const auto plain = decompress(block.frame());
        block.model().empty() ? read_entries(block, plain, use) : read_columns(block, plain, use);
    }

private:
    static void require(bool intact) {
        if (!intact) {
            throw std::runtime_error("the server sent a damaged fence result");
        }
    }

    static void read_entries(const v1::FenceBlock& block, std::string_view plain, const OnEntry& use) {
        constexpr std::uint32_t entry_tag = v1::FenceResult::kDataFieldNumber << 3U | 2U;
        google::protobuf::io::CodedInputStream input(reinterpret_cast<const std::uint8_t*>(plain.data()),
                                                     static_cast<int>(plain.size()));
        for (std::uint32_t i = 0; i < block.count(); ++i) {
            int size = 0;
            require(input.ReadTag() == entry_tag && input.ReadVarintSizeAsInt(&size) && input.Skip(size));
            use(plain.substr(static_cast<std::size_t>(input.CurrentPosition() - size), static_cast<std::size_t>(size)));
        }
        require(static_cast<std::size_t>(input.CurrentPosition()) == plain.size());
    }

    static void read_columns(const v1::FenceBlock& block, std::string_view columns, const OnEntry& use) {
        const std::size_t count = block.count();
        const std::span offsets(block.varying().data(), static_cast<std::size_t>(block.varying_size()));
        auto entry = block.model();
        require(columns.size() == count * offsets.size() && count * entry.size() <= limits::fence_bytes &&
                std::ranges::all_of(offsets, [&](std::uint32_t offset) { return offset < entry.size(); }));
        char* const bytes = entry.data();
        for (std::size_t row = 0; row < count; ++row) {
            auto cell = row;
            for (const auto offset : offsets) {
                bytes[offset] = columns[cell];
                cell += count;
            }
            use(entry);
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
    Packer packer;
    v1::FenceResult entries;
    std::size_t bytes = 0;
    for (auto& data : *result.mutable_data()) {
        bytes += data.size();
        entries.add_data(std::move(data));
        if (bytes >= block_bytes) {
            *result.add_blocks() = packer.close(entries);
            entries.Clear();
            bytes = 0;
        }
    }
    if (entries.data_size() > 0) {
        *result.add_blocks() = packer.close(entries);
    }
    result.clear_data();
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

std::vector<std::string_view> unpack_entries(const v1::FenceResult& result, std::string& bytes) {
    std::vector<std::size_t> sizes;
    bytes.clear();
    for_each_entry(result, [&](std::string_view entry) {
        bytes += entry;
        sizes.push_back(entry.size());
    });
    std::vector<std::string_view> entries;
    entries.reserve(sizes.size());
    for (const char* next = bytes.data(); const auto size : sizes) {
        entries.emplace_back(std::exchange(next, next + size), size);
    }
    return entries;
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
        plain = error_reply(v1::Error::SYSTEM, error.what());
    }
    use(plain);
}

} // namespace rdv
