// The two forms of a FenceResult: plain entries, and compressed blocks.
#pragma once

#include "rdv/v1/rdv.pb.h"

namespace rdv {

/// Turns `data` into `blocks` if that is worth it.
void pack(v1::FenceResult& result);

/// The entries of one block. Throws std::runtime_error if it is damaged.
[[nodiscard]] v1::FenceResult unpack(const v1::FenceBlock& block);

/// Turns any `blocks` into `data`. Throws std::runtime_error if one is damaged.
void unpack(v1::FenceResult& result);

} // namespace rdv
