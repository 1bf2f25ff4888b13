// Protobuf messages on a stream of bytes.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>

#include <google/protobuf/message_lite.h>

namespace rdv {

/// A message's length, and then its bytes.
[[nodiscard]] inline std::string to_frame(const google::protobuf::MessageLite& message) {
    const std::size_t size = message.ByteSizeLong();
    std::string frame(sizeof size, '\0');
    std::memcpy(frame.data(), &size, sizeof size);
    return frame + message.SerializeAsString();
}

/// Moves the first message from `bytes` to `message`. False if none is whole yet.
[[nodiscard]] inline bool take_frame(std::string& bytes, google::protobuf::MessageLite& message) {
    std::size_t size = 0;
    std::memcpy(&size, bytes.data(), std::min(sizeof size, bytes.size()));
    if (bytes.size() < sizeof size || bytes.size() - sizeof size < size) {
        return false;
    }
    const bool parsed = message.ParseFromArray(bytes.data() + sizeof size, static_cast<int>(size));
    bytes.erase(0, sizeof size + size);
    return parsed;
}

} // namespace rdv
