// PMIx_Publish, PMIx_Lookup and PMIx_Unpublish.
#include "launcher/pmix/library/callbacks.h"
#include "launcher/pmix/library/launcher_line.h"
#include "launcher/pmix/pmix_server.h"

namespace rdv::launch::libpmix {
namespace {

PmixHost::Persistence persistence_of(Infos infos) {
    const auto* wish = find(infos, PMIX_PERSISTENCE);
    if (wish != nullptr && wish->data.persist == PMIX_PERSIST_FIRST_READ) {
        return PmixHost::Persistence::until_read;
    }
    return wish != nullptr && wish->data.persist == PMIX_PERSIST_INDEF ? PmixHost::Persistence::for_ever
                                                                       : PmixHost::Persistence::with_job;
}

Event name_event(Event::Kind kind, const pmix_proc_t* process, const char* key, Infos infos) {
    auto event = event_of(kind, process, key);
    const auto* range = find(infos, PMIX_RANGE);
    event.set_is_private(range != nullptr && range->data.range == PMIX_RANGE_NAMESPACE);
    return event;
}

pmix_status_t on_publish(const pmix_proc_t* process, const pmix_info_t* infos, std::size_t count,
                         pmix_op_cbfunc_t callback, void* context) {
    std::vector<const pmix_info_t*> items;
    for (const auto& info : Infos(infos, count)) {
        if (!std::string_view(info.key).starts_with("pmix.")) {
            items.push_back(&info);
        }
    }
    if (items.size() != 1 || (items[0]->value.type != PMIX_STRING && items[0]->value.type != PMIX_BYTE_OBJECT)) {
        return refuse(process, "PMIx_Publish of anything but one string or byte object");
    }
    const auto& data = items[0]->value.data;
    auto event = name_event(Event::PUBLISH, process, items[0]->key, {infos, count});
    event.set_is_text(items[0]->value.type == PMIX_STRING);
    event.add_data(event.is_text() ? std::string(data.string != nullptr ? data.string : "")
                                   : std::string(data.bo.bytes, data.bo.bytes + data.bo.size));
    event.set_number(static_cast<int>(persistence_of({infos, count})));
    return send_event(std::move(event), completion(callback, context, PMIX_ERR_DUPLICATE_KEY));
}

bool is_one_key(char** keys) {
    return keys != nullptr && keys[0] != nullptr && keys[1] == nullptr;
}

pmix_status_t on_lookup(const pmix_proc_t* process, char** keys, const pmix_info_t* infos, std::size_t count,
                        pmix_lookup_cbfunc_t callback, void* context) {
    if (!is_one_key(keys)) {
        return refuse(process, "PMIx_Lookup of several keys at once");
    }
    auto event = name_event(Event::LOOKUP, process, keys[0], {infos, count});
    event.set_number(find({infos, count}, PMIX_WAIT) != nullptr ? 1 : 0);
    return send_event(std::move(event),
                      [asker = *process, key = std::string(keys[0]), callback, context](const Answer& answer) {
                          if (!answer.succeeded()) {
                              callback(PMIX_ERR_NOT_FOUND, nullptr, 0, context);
                              return;
                          }
                          auto bytes = answer.data();
                          pmix_pdata_t found{};
                          found.proc = asker;
                          key.copy(found.key, PMIX_MAX_KEYLEN);
                          found.value.type = answer.is_text() ? PMIX_STRING : PMIX_BYTE_OBJECT;
                          if (answer.is_text()) {
                              found.value.data.string = bytes.data();
                          } else {
                              found.value.data.bo = {bytes.data(), bytes.size()};
                          }
                          callback(PMIX_SUCCESS, &found, 1, context);
                      });
}

pmix_status_t on_unpublish(const pmix_proc_t* process, char** keys, const pmix_info_t* infos, std::size_t count,
                           pmix_op_cbfunc_t callback, void* context) {
    if (!is_one_key(keys)) {
        return refuse(process, "PMIx_Unpublish of several keys at once");
    }
    return send_event(name_event(Event::UNPUBLISH, process, keys[0], {infos, count}),
                      completion(callback, context, PMIX_ERR_NOT_FOUND));
}

} // namespace

void serve_names(pmix_server_module_t& functions) {
    functions.publish = on_publish;
    functions.lookup = on_lookup;
    functions.unpublish = on_unpublish;
}

} // namespace rdv::launch::libpmix
