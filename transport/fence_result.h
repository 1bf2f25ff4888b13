// The two forms of a FenceResult: plain entries, and compressed blocks.
#pragma once

#include <functional>
#include <string_view>

#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// Turns `data` into `blocks` if that is worth it.
void pack(v1::FenceResult& result);

/// Calls `use` with each entry in order; the view is valid only during that call. Throws std::runtime_error if a block
/// is damaged.
void for_each_entry(const v1::FenceResult& result, const std::function<void(std::string_view)>& use);

/// Returns views of all entries, which it stores in `bytes`. Throws std::runtime_error if a block is damaged.
[[nodiscard]] std::vector<std::string_view> unpack_entries(const v1::FenceResult& result, std::string& bytes);

/// Hands `use` the reply with any blocks turned into `data`, or an error if one is damaged.
void with_plain_entries(const v1::Reply& reply, const std::function<void(const v1::Reply&)>& use);

} // namespace rdv
