#include "server/store/migration.h"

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

} // namespace

Changes migrate(Records& records) {
    constexpr int hexadecimal = 16;
    Changes changes;
    for (const auto& [key, bytes] : records) {
        if (!key.starts_with("group/") && !key.starts_with("member/")) {
            continue;
        }
        stored::Record record;
        if (!record.ParseFromString(bytes)) {
            throw std::runtime_error("the state's record " + in_quotes(key) + " is damaged; put back a copy");
        }
        if (record.has_group_of_format_1()) {
            changes[key] = upgraded_group(record.group_of_format_1().status()).SerializeAsString();
        } else if (record.has_member_of_format_1()) {
            // The position is the last part of the key.
            std::uint32_t position = 0;
            std::from_chars(key.data() + key.rfind('/') + 1, key.data() + key.size(), position, hexadecimal);
            changes[key] = upgraded_member(record.member_of_format_1(), position).SerializeAsString();
        }
    }
    for (const auto& [key, value] : changes) {
        records[key] = value.value_or("");
    }
    return changes;
}

} // namespace rdv::store
