#include "supervisor/recipe.h"

#include <algorithm>

namespace rdv::submit {

Recipe recipe_of(const v1::Submission& submission) {
    Recipe recipe;
    if (!recipe.ParseFromString(submission.recipe())) {
        recipe.Clear();
    }
    recipe.set_group(submission.group());
    recipe.set_submission(submission.id());
    recipe.set_scheduler(submission.scheduler());
    return recipe;
}

std::uint32_t count_shapes(const Recipe& recipe) {
    return static_cast<std::uint32_t>(std::max(recipe.shapes_size(), 1));
}

Recipe of_shape(const Recipe& recipe, std::uint32_t shape) {
    auto own = recipe;
    own.clear_shapes();
    if (!recipe.shapes().empty()) {
        own.MergeFrom(recipe.shapes(static_cast<int>(std::min(shape, count_shapes(recipe) - 1))));
    }
    return own;
}

Recipe of_batch(const Recipe& recipe, const v1::Batch& batch) {
    auto own = of_shape(recipe, batch.shape());
    if (batch.nodes() != 0) {
        own.set_nodes(batch.nodes());
        own.set_limit_ms(batch.limit_ms());
    }
    return own;
}

std::uint32_t count_with_spares(const Recipe& shape) {
    return shape.jobs() + shape.spares();
}

std::uint32_t nodes_of(const Recipe& recipe) {
    return std::max(recipe.nodes(), 1U);
}

std::uint32_t count_members(const Recipe& recipe) {
    std::uint32_t members = recipe.shapes().empty() ? recipe.jobs() * nodes_of(recipe) : 0;
    for (const auto& shape : recipe.shapes()) {
        members += shape.jobs() * nodes_of(shape);
    }
    return members;
}

std::shared_ptr<const batch::Scheduler> scheduler_of(const Recipe& recipe) {
    if (recipe.scheduler().empty()) {
        return batch::scheduler_from_template(recipe.submit_command());
    }
    // The known schedulers last as long as the program, so this pointer owns nothing.
    return {std::shared_ptr<void>(), &batch::scheduler_named(recipe.scheduler())};
}

std::uint32_t batch_size(const Recipe& shape, std::uint32_t offset, std::uint32_t jobs) {
    const Words options(shape.scheduler_options().begin(), shape.scheduler_options().end());
    const bool is_users_array = offset == 0 && batch::value_of(scheduler_of(shape)->array_option(), options);
    return shape.largest_array() == 0 || is_users_array ? jobs : std::min(jobs, shape.largest_array());
}

} // namespace rdv::submit
