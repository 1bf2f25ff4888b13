#include "server/store/migration.h"

#include <algorithm>
#include <charconv>

#include "records.pb.h"
#include "support/text.h"

namespace rdv::store {
namespace {

stored::Record upgraded_group(const v1::GroupStatus& old) {
    stored::Record record;
    auto& group = *record.mutable_group();
    group.set_id(old.id());
    group.set_name(old.name());
    group.set_jobs(old.jobs());
    group.set_min_jobs(old.min_jobs());
    group.set_last_call_ms(old.last_call_ms());
    group.set_growable(old.growable());
    group.set_sealed_ms(old.sealed_ms());
    group.set_ended_ms(old.ended_ms());
    *group.mutable_submissions() = old.submissions();
    if (old.state() == v1::GroupStatus::FAILED) {
        // Format 1 has only the words. Of their causes only a cancellation makes a difference later.
        const bool was_cancelled = old.failure().starts_with("it was cancelled by ");
        group.mutable_failure()->set_kind(was_cancelled ? v1::Failure::CANCELLED : v1::Failure::REPORTED);
        group.mutable_failure()->set_detail(old.failure());
    }
    return record;
}

stored::Record upgraded_member(const stored::MemberOfFormat1& old_record, std::uint32_t position) {
    const auto& old = old_record.status();
    stored::Record record;
    record.set_group_id(old_record.group_id());
    auto& member = *record.mutable_member();
    member.set_number(position);
    member.set_position(position);
    member.set_lease(old_record.lease());
    *member.mutable_client() = old.client();
    *member.mutable_job() = old.job();
    member.set_arrived_ms(old.arrived_ms());
    member.set_seated_ms(old.seated_ms());
    member.set_left_ms(old.left_ms());
    member.set_failed(old.state() == v1::Member::FAILED);
    *member.mutable_progress()->mutable_ranks() = old.ranks();
    member.mutable_progress()->set_wired_up_ms(old.wired_up_ms());
    member.mutable_progress()->set_exiting_ms(old.exiting_ms());
    return record;
}

stored::Record parsed(const std::string& key, const std::string& bytes) {
    stored::Record record;
    if (!record.ParseFromString(bytes)) {
        throw std::runtime_error("the state's record " + in_quotes(key) + " is damaged; put back a copy");
    }
    return record;
}

void add_batch(v1::Ledger& ledger, std::uint32_t shape, const std::string& id, std::int64_t stored_ms) {
    // Earlier formats do not tell which jobs an id stands for, and a batch that is submitted needs only its ids.
    auto& batch = *ledger.add_batches();
    batch.set_shape(shape);
    batch.set_state(v1::Batch::SUBMITTED);
    batch.set_stored_ms(stored_ms);
    batch.set_state_ms(stored_ms);
    batch.add_ids(id);
}

/// `words` are "ID SUBMITTED_MS SCHEDULER SCHEDULER_ID...". Format 1 has no recipe.
v1::Submission upgraded_submission(const std::vector<std::string_view>& words, const std::string& recipe_bytes) {
    v1::Submission submission;
    submission.set_id(std::string(words[0]));
    submission.set_submitted_ms(parse_integer(words[1]).value_or(0));
    // Without ids its scheduler cannot be asked.
    submission.set_scheduler(std::string(words.size() > 3 ? words[2] : ""));
    stored::RecipeOfFormat2 recipe;
    if (recipe.ParseFromString(recipe_bytes) && recipe.submission() == submission.id()) {
        submission.set_recipe(recipe_bytes);
    } else {
        recipe.Clear();
    }
    submission.set_held(recipe.held());
    submission.set_least_jobs(recipe.least_jobs());
    submission.set_members(recipe.shapes().empty() ? recipe.jobs() * std::max(recipe.nodes(), 1U) : 0);
    submission.set_slots_per_member(recipe.held() ? recipe.ranks() : 0);
    auto& ledger = *submission.mutable_ledger();
    ledger.set_jobs(recipe.submitted_jobs());
    ledger.set_replacements(recipe.replacements());
    ledger.set_starts(recipe.starts());
    for (std::size_t at = 3; at < words.size(); ++at) {
        const auto shape = std::ranges::find_if(
            recipe.shapes(), [&](const auto& each) { return std::ranges::count(each.shape_ids(), words[at]) > 0; });
        add_batch(ledger,
                  shape == recipe.shapes().end() ? 0 : static_cast<std::uint32_t>(shape - recipe.shapes().begin()),
                  std::string(words[at]), std::max(recipe.last_submitted_ms(), submission.submitted_ms()));
    }
    return submission;
}

/// Formats 1 and 2 keep a submission in names, each of which ends with the group's.
void upgrade_submissions(const Records& records, Changes& changes) {
    const std::string prefix = "name/rdv/submitted/";
    const auto take_value = [&](const std::string& key) {
        const auto found = records.find(key);
        if (found == records.end()) {
            return std::string();
        }
        changes[key] = std::nullopt;
        return parsed(key, found->second).name().value();
    };
    for (auto next = records.lower_bound(prefix); next != records.end() && next->first.starts_with(prefix); ++next) {
        const auto group = next->first.substr(prefix.size());
        const auto value = take_value(next->first);
        if (const auto words = split(trim(value), ' '); words.size() >= 2) {
            stored::Record record;
            auto& submission = *record.mutable_submission() =
                upgraded_submission(words, take_value("name/rdv/recipe/" + group));
            submission.set_group(group);
            submission.set_has_started(take_value("name/rdv/started/" + group) == submission.id());
            changes["submission/" + submission.id()] = record.SerializeAsString();
        }
    }
}

} // namespace

Changes migrate(Records& records) {
    constexpr int hexadecimal = 16;
    Changes changes;
    for (const auto& [key, bytes] : records) {
        if (!key.starts_with("group/") && !key.starts_with("member/")) {
            continue;
        }
        const auto record = parsed(key, bytes);
        if (record.has_group_of_format_1()) {
            changes[key] = upgraded_group(record.group_of_format_1().status()).SerializeAsString();
        } else if (record.has_member_of_format_1()) {
            // The position is the last part of the key.
            std::uint32_t position = 0;
            std::from_chars(key.data() + key.rfind('/') + 1, key.data() + key.size(), position, hexadecimal);
            changes[key] = upgraded_member(record.member_of_format_1(), position).SerializeAsString();
        }
    }
    upgrade_submissions(records, changes);
    for (const auto& [key, value] : changes) {
        if (value) {
            records[key] = *value;
        } else {
            records.erase(key);
        }
    }
    return changes;
}

} // namespace rdv::store
