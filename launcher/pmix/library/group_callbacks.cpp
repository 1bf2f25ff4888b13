// PMIx_Group_construct and PMIx_Group_destruct. Open MPI 5 calls both for each communicator of a session.
#include <map>

#include "launcher/pmix/library/callbacks.h"
#include "launcher/pmix/library/launcher_connection.h"
#include "launcher/pmix/library/ranks_library.h"

namespace rdv::launch::libpmix {
namespace {

using Members = std::vector<pmix_proc_t>;

/// PMIx 6 leaves it to the launchers to gather these. Earlier releases pack them into the endpoints.
constexpr const char* member_info = "pmix.grp.info";

/// PMIx 4 does not say who the members are when a group is destructed.
Members remember(pmix_group_operation_t operation, const std::string& name, Members members) {
    static std::map<std::string, Members> groups;
    if (operation == PMIX_GROUP_CONSTRUCT) {
        return groups[name] = std::move(members);
    }
    auto known = groups.extract(name);
    return members.empty() && known ? std::move(known.mapped()) : members;
}

wire::GroupShare share_of(Infos infos) {
    wire::GroupShare share;
    if (const auto* endpoints = find(infos, PMIX_GROUP_ENDPT_DATA)) {
        share.add_endpoints(endpoints->data.bo.bytes, endpoints->data.bo.size);
        return share;
    }
    for (const auto& info : infos) {
        if (std::string_view(info.key) == member_info) {
            share.add_infos(pack(info.value));
        }
    }
    return share;
}

std::unique_ptr<InfoArray> results_of(const wire::GroupShare& whole, Members members) {
    auto results = std::make_unique<InfoArray>();
    const std::size_t context_id = whole.context_ids(0);
    results->load(PMIX_GROUP_CONTEXT_ID, &context_id, PMIX_SIZE);
    const pmix_data_array_t membership{PMIX_PROC, members.size(), members.data()};
    results->load(PMIX_GROUP_MEMBERSHIP, &membership, PMIX_DATA_ARRAY);
    std::string endpoints;
    for (const auto& piece : whole.endpoints()) {
        endpoints += piece;
    }
    if (!endpoints.empty()) {
        results->add_bytes(PMIX_GROUP_ENDPT_DATA, std::move(endpoints));
    }
    for (const auto& info : whole.infos()) {
        results->add_packed(member_info, info);
    }
    return results;
}

/// It reports errors through the callback too, because a returned error would reach only the last local participant.
pmix_status_t on_group(pmix_group_operation_t operation, char* name, const pmix_proc_t* processes, std::size_t count,
                       const pmix_info_t* infos, std::size_t info_count, pmix_info_cbfunc_t callback, void* context) {
    const auto fail = [callback, context](pmix_status_t status) {
        callback(status, nullptr, 0, context, nullptr, nullptr);
    };
    if (const auto mismatch = library_mismatch()) {
        return send_event(event_of(Event::REFUSED, nullptr, "a communicator made from a group with " + *mismatch),
                          [fail](const Answer& /*answer*/) { fail(PMIX_ERR_NOT_SUPPORTED); });
    }
    const auto members = remember(operation, name, {processes, processes + count});
    // Unless it is told at once that this is done, PMIx 5.0 calls a second time, and then uses freed memory.
    if (operation == PMIX_GROUP_DESTRUCT && find({infos, info_count}, PMIX_GROUP_LOCAL_ONLY) != nullptr) {
        return PMIX_OPERATION_SUCCEEDED;
    }
    auto event = event_about(Event::GROUP, members.data(), members.size());
    event.set_text(name);
    try {
        event.add_data(share_of({infos, info_count}).SerializeAsString());
    } catch (const std::runtime_error&) {
        return PMIX_ERR_PACK_FAILURE;
    }
    return send_event(std::move(event), [=](const Answer& answer) {
        wire::GroupShare whole;
        if (!answer.succeeded() || !whole.ParseFromString(answer.data()) || whole.context_ids().empty()) {
            fail(PMIX_ERR_UNREACH);
        } else if (operation == PMIX_GROUP_CONSTRUCT) {
            lend(results_of(whole, members), PMIX_SUCCESS, callback, context);
        } else {
            lend(std::make_unique<InfoArray>(), PMIX_SUCCESS, callback, context);
        }
    });
}

} // namespace

void serve_groups(pmix_server_module_t& functions) {
    functions.group = on_group;
}

} // namespace rdv::launch::libpmix
