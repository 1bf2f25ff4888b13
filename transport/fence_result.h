// The two forms of a FenceResult: plain entries, and compressed blocks.
#pragma once

#include <functional>
#include <string_view>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// Turns `data` into `blocks` if that is worth it.
void pack(v1::FenceResult& result);

/// Lends `use` each entry in order, in either form. Throws std::runtime_error if a block is damaged.
void for_each_entry(const v1::FenceResult& result, const std::function<void(std::string_view)>& use);

/// All entries, which lie in `bytes`. Throws likewise.
[[nodiscard]] std::vector<std::string_view> unpack_entries(const v1::FenceResult& result, std::string& bytes);

/// Hands `use` the reply with any blocks turned into `data`, or an error if one is damaged.
void with_plain_entries(const v1::Reply& reply, const std::function<void(const v1::Reply&)>& use);

} // namespace rdv
