#include "client-lib/src/options.h"

#include <cmath>

#include "proto/limits.h"
#include "proto/reserved_names.h"
#include "support/duration.h"
#include "support/text.h"

namespace rdv::client {
namespace {

Milliseconds from_seconds(double seconds, const char* field) {
    if (std::isnan(seconds) || seconds < 0) {
        throw Error(RDV_INVALID, std::string("the option ") + field + " must be a number of seconds, 0 or more");
    }
    constexpr double century = 100.0 * 365 * 24 * 3600;
    return std::chrono::ceil<Milliseconds>(std::chrono::duration<double>(std::min(seconds, century)));
}

template <typename Parse> auto from_variable(const char* name, const Parse& parse, const char* expected) {
    const auto text = environment(name);
    const auto value = text ? parse(trim(*text)) : std::nullopt;
    if (text && !value) {
        throw Error(RDV_INVALID, std::string(name) + " is " + in_quotes(*text) + ", but must be " + expected);
    }
    return value;
}

std::optional<int> parse_on_death(std::string_view text) {
    if (text == "end") {
        return RDV_ON_DEATH_END;
    }
    return text == "notify" ? std::optional<int>(RDV_ON_DEATH_NOTIFY) : std::nullopt;
}

} // namespace

Options::Options(const rdv_options* given) {
    if (given != nullptr) {
        given_ = read_sized(*given, "rdv_options");
    }
}

Waiting Options::waiting() const {
    Waiting waiting{.prints_progress = given_.quiet == 0};
    if (given_.timeout_seconds == 0) {
        const auto text = environment("RDV_TIMEOUT");
        waiting.timeout = text ? parse_duration(*text) : std::nullopt;
        if (text && !waiting.timeout) {
            throw Error(RDV_INVALID, why_no_duration("RDV_TIMEOUT", *text));
        }
    } else if (given_.timeout_seconds != RDV_NO_TIMEOUT) {
        waiting.timeout = from_seconds(given_.timeout_seconds, "timeout_seconds");
    }
    if (given_.interrupted != nullptr) {
        waiting.poll = [ask = given_.interrupted, context = given_.context] { return ask(context) != 0; };
    }
    return waiting;
}

DeathPolicy Options::death_policy() const {
    auto choice = given_.on_death;
    if (choice == RDV_ON_DEATH_DEFAULT) {
        choice = from_variable("RDV_ON_DEATH", parse_on_death, R"("end" or "notify")").value_or(RDV_ON_DEATH_END);
    }
    if (choice != RDV_ON_DEATH_END && choice != RDV_ON_DEATH_NOTIFY) {
        throw Error(RDV_INVALID, "the option on_death must be RDV_ON_DEATH_END or RDV_ON_DEATH_NOTIFY");
    }
    DeathPolicy policy{.ends_process = choice == RDV_ON_DEATH_END};
    if (given_.death_handler != nullptr) {
        policy.handler = [handler = given_.death_handler, context = given_.context](const std::string& message) {
            handler(message.c_str(), context);
        };
    }
    return policy;
}

JoinRequest Options::request(const char* group, int jobs) const {
    if (given_.min_jobs < 0 || (jobs > 0 && given_.min_jobs > jobs)) {
        throw Error(RDV_INVALID, "the option min_jobs is " + std::to_string(given_.min_jobs) +
                                     ", but must be from 1 to the number of jobs, " + std::to_string(jobs));
    }
    if (given_.min_jobs == 0 && (given_.growable != 0 || given_.last_call_seconds != 0)) {
        throw Error(RDV_INVALID, "the options growable and last_call_seconds need min_jobs: the number of jobs "
                                 "that are enough to start");
    }
    required(group, "group");
    return {.group = users_name(group),
            .jobs = checked_count(jobs, "jobs", limits::group_jobs),
            .min_jobs = static_cast<std::uint32_t>(given_.min_jobs),
            .last_call = from_seconds(given_.last_call_seconds, "last_call_seconds"),
            .growable = given_.growable != 0,
            .index = given_.has_index != 0 || given_.index != 0
                         ? given_.index
                         : from_variable("RDV_INDEX", parse_integer, "a whole number")};
}

bool Options::merges_as_tree() {
    const auto parse = [](std::string_view text) {
        return text == "tree" || text == "auto" ? std::optional(text == "tree") : std::nullopt;
    };
    return from_variable("RDV_MERGE", parse, R"("tree" or "auto")").value_or(false);
}

std::string users_name(const char* name, std::size_t spare_bytes) {
    std::string text(&required(name, "name"));
    check_name(text, spare_bytes);
    if (is_reserved(text)) {
        throw Error(RDV_INVALID, why_reserved(text));
    }
    return text;
}

std::uint32_t checked_count(int count, const char* name, std::uint32_t most) {
    if (count < 1 || static_cast<std::uint32_t>(count) > most) {
        throw Error(count < 1 ? RDV_INVALID : RDV_LIMIT, std::string("`") + name + "` is " + std::to_string(count) +
                                                             ", but must be from 1 to " + std::to_string(most));
    }
    return static_cast<std::uint32_t>(count);
}

} // namespace rdv::client
