#include "cli/submit/shapes.h"

#include <algorithm>

namespace rdv::submit {

int count_shapes(const Recipe& recipe) {
    return std::max(recipe.shapes_size(), 1);
}

Recipe of_shape(const Recipe& recipe, int shape) {
    auto own = recipe;
    own.clear_shapes();
    if (!recipe.shapes().empty()) {
        own.MergeFrom(recipe.shapes(shape));
    }
    return own;
}

std::uint32_t count_members(const Recipe& recipe) {
    std::uint32_t members = recipe.shapes().empty() ? recipe.jobs() * nodes_of(recipe) : 0;
    for (const auto& shape : recipe.shapes()) {
        members += shape.jobs() * nodes_of(shape);
    }
    return members;
}

} // namespace rdv::submit
