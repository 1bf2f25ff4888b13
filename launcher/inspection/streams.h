// The streams of chunks on which a step's launchers are asked, and answer.
#pragma once

#include "transport/chunks.h"

namespace rdv::launch {

[[nodiscard]] inline ChunkStream question_stream(std::uint64_t step_id) {
    return {step_id, "questions"};
}

/// Each part is a source.
[[nodiscard]] inline ChunkStream answer_stream(std::uint64_t step_id, std::uint64_t asker) {
    return {step_id, "answers to " + std::to_string(asker)};
}

/// Only a debugger gets any input, but every part reads it to learn when the asker has gone.
[[nodiscard]] inline ChunkStream input_stream(std::uint64_t step_id, std::uint64_t asker) {
    return {step_id, "input from " + std::to_string(asker), asker};
}

} // namespace rdv::launch
