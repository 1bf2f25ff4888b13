// PMIx_Publish, PMIx_Lookup and PMIx_Unpublish. ../name_service.h is the launcher's side.
#include <algorithm>

#include "launcher/pmix/library/callbacks.h"
#include "launcher/pmix/library/launcher_connection.h"

namespace rdv::launch::libpmix {
namespace {

using wire::NameAttributes;
using wire::NameCall;

NameCall::Persistence persistence_of(Infos infos) {
    const auto* wish = find(infos, PMIX_PERSISTENCE);
    switch (wish != nullptr ? wish->data.persist : PMIX_PERSIST_SESSION) {
    case PMIX_PERSIST_FIRST_READ:
        return NameCall::UNTIL_READ;
    case PMIX_PERSIST_INDEF:
        return NameCall::FOR_EVER;
    case PMIX_PERSIST_PROC:
        return NameCall::WITH_PROCESS;
    default:
        return NameCall::WITH_JOB;
    }
}

NameCall::Range range_of(Infos infos) {
    const auto* wish = find(infos, PMIX_RANGE);
    switch (wish != nullptr ? wish->data.range : PMIX_RANGE_SESSION) {
    case PMIX_RANGE_NAMESPACE:
        return NameCall::WORLD;
    case PMIX_RANGE_LOCAL:
        return NameCall::HOST;
    case PMIX_RANGE_PROC_LOCAL:
        return NameCall::PROCESS;
    default:
        return NameCall::ALL;
    }
}

Event name_event(Event::Kind kind, const pmix_proc_t* process, char** keys, Infos infos) {
    auto event = event_of(kind, process);
    event.mutable_names()->set_range(range_of(infos));
    for (; keys != nullptr && *keys != nullptr; ++keys) {
        event.mutable_names()->add_names()->set_key(*keys);
    }
    return event;
}

/// Strings and bytes stay as they are, so that the library and the commands can read them.
void store(const pmix_value_t& value, wire::PmixName& name) {
    if (value.type == PMIX_STRING) {
        name.set_value(text_in(&value));
    } else if (value.type == PMIX_BYTE_OBJECT) {
        name.set_value(value.data.bo.bytes, value.data.bo.size);
        name.mutable_attributes()->set_type(NameAttributes::BYTES);
    } else {
        name.set_value(pack(value));
        name.mutable_attributes()->set_type(NameAttributes::PACKED);
    }
}

pmix_status_t on_publish(const pmix_proc_t* process, const pmix_info_t* infos, std::size_t count,
                         pmix_op_cbfunc_t callback, void* context) {
    auto event = name_event(Event::PUBLISH, process, nullptr, {infos, count});
    auto& call = *event.mutable_names();
    call.set_persistence(persistence_of({infos, count}));
    for (const auto& info : Infos(infos, count)) {
        if (std::string_view(info.key).starts_with("pmix.")) {
            continue;
        }
        auto& name = *call.add_names();
        name.set_key(info.key);
        name.mutable_attributes()->set_nspace(process->nspace);
        name.mutable_attributes()->set_rank(process->rank);
        try {
            store(info.value, name);
        } catch (const std::runtime_error&) {
            return PMIX_ERR_PACK_FAILURE;
        }
    }
    return call.names().empty() ? PMIX_ERR_BAD_PARAM
                                : send_event(std::move(event), completion(callback, context, PMIX_ERR_DUPLICATE_KEY));
}

/// The library finds out by itself which keys are missing, and would drop all of them at any status but success.
void hand_over(const Answer& answer, const pmix_proc_t& asker, pmix_lookup_cbfunc_t callback, void* context) {
    InfoArray values;
    std::vector<pmix_pdata_t> found;
    for (const auto& name : answer.names()) {
        const auto& attributes = name.attributes();
        try {
            if (attributes.type() == NameAttributes::PACKED) {
                values.add_packed(name.key().c_str(), name.value());
            } else if (attributes.type() == NameAttributes::BYTES) {
                values.add_bytes(name.key().c_str(), name.value());
            } else {
                values.add(name.key().c_str(), name.value());
            }
        } catch (const std::runtime_error&) {
            callback(PMIX_ERR_UNPACK_FAILURE, nullptr, 0, context);
            return;
        }
        auto& entry = found.emplace_back();
        entry.proc = attributes.nspace().empty() ? process_of(asker.nspace, PMIX_RANK_UNDEF)
                                                 : process_of(attributes.nspace(), attributes.rank());
        name.key().copy(entry.key, PMIX_MAX_KEYLEN);
        entry.value = values.data()[values.size() - 1].value;
    }
    const pmix_status_t failure = answer.timed_out() ? PMIX_ERR_TIMEOUT : PMIX_ERR_NOT_FOUND;
    callback(found.empty() ? failure : PMIX_SUCCESS, found.data(), found.size(), context);
}

pmix_status_t on_lookup(const pmix_proc_t* process, char** keys, const pmix_info_t* infos, std::size_t count,
                        pmix_lookup_cbfunc_t callback, void* context) {
    auto event = name_event(Event::LOOKUP, process, keys, {infos, count});
    auto& call = *event.mutable_names();
    // The standard has a number here, with 0 for all. Open MPI gives a flag.
    if (const auto* wait = find({infos, count}, PMIX_WAIT)) {
        const std::int64_t all = call.names_size();
        const auto number = number_in(wait).value_or(0);
        const auto awaited = wait->type == PMIX_BOOL ? number * all : number > 0 ? std::min(number, all) : all;
        call.set_awaited(static_cast<std::uint32_t>(awaited));
    }
    const auto seconds = number_in(find({infos, count}, PMIX_TIMEOUT)).value_or(0);
    call.set_timeout_s(static_cast<std::uint32_t>(std::clamp<std::int64_t>(seconds, 0, INT32_MAX)));
    return send_event(std::move(event), [asker = *process, callback, context](const Answer& answer) {
        hand_over(answer, asker, callback, context);
    });
}

pmix_status_t on_unpublish(const pmix_proc_t* process, char** keys, const pmix_info_t* infos, std::size_t count,
                           pmix_op_cbfunc_t callback, void* context) {
    return send_event(name_event(Event::UNPUBLISH, process, keys, {infos, count}),
                      completion(callback, context, PMIX_ERR_NOT_FOUND));
}

} // namespace

void serve_names(pmix_server_module_t& functions) {
    functions.publish = on_publish;
    functions.lookup = on_lookup;
    functions.unpublish = on_unpublish;
}

} // namespace rdv::launch::libpmix
