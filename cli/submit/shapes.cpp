#include "cli/submit/shapes.h"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>

#include "launcher/placement/binding.h"
#include "proto/limits.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

void read_shape_option(const std::string& option, const std::optional<std::string>& value, Shape& shape) {
    const auto number = [&](std::int64_t most) {
        const auto given = parse_integer(value.value_or("")).value_or(0);
        if (given < 1 || given > most) {
            throw std::invalid_argument(fmt::format("{} in a --shape takes a whole number from 1 to {}, not {}", option,
                                                    most, in_quotes(value.value_or(""))));
        }
        return given;
    };
    if (option == "--jobs") {
        shape.jobs = static_cast<std::uint32_t>(number(limits::group_jobs));
    } else if (option == "-n" || option == "--ranks") {
        shape.ranks = number(limits::group_ranks);
    } else if (option == "--nodes-per-job") {
        shape.nodes = number(most_nodes_per_job);
    } else if (option == "--cpus-per-rank") {
        shape.cpus_per_rank = number(launch::Binding::most_cpus);
    } else if ((option == "-o" || option == "--option") && value) {
        shape.scheduler_options.push_back(*value);
    } else {
        throw std::invalid_argument(fmt::format("a --shape takes --jobs, -n, --nodes-per-job, --cpus-per-rank and -o, "
                                                "each with a value, and a program after --, but not {}",
                                                in_quotes(option)));
    }
}

} // namespace

Shape parse_shape(std::string_view text) {
    const auto words = split_words(text);
    const auto dashes = std::ranges::find(words, "--");
    Shape shape;
    for (auto word = words.begin(); word != dashes;) {
        const auto equals = word->starts_with("--") ? word->find('=') : std::string::npos;
        const auto option = word->substr(0, equals);
        auto value = equals != std::string::npos ? std::optional(word->substr(equals + 1)) : std::nullopt;
        if (++word != dashes && !value) {
            value = *word++;
        }
        read_shape_option(option, value, shape);
    }
    if (shape.jobs == 0) {
        throw std::invalid_argument(fmt::format("each --shape needs --jobs N, and {} has none", in_quotes(text)));
    }
    shape.command.assign(dashes == words.end() ? dashes : dashes + 1, words.end());
    return shape;
}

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
