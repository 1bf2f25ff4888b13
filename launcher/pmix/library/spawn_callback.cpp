#include <algorithm>

#include "launch.pb.h"
#include "launcher/pmix/library/callbacks.h"
#include "launcher/pmix/library/launcher_connection.h"

namespace rdv::launch::libpmix {
namespace {

/// A key that was given for one program overrides the same key for the whole job.
std::string text_of(const char* key, Infos own, Infos job) {
    for (const auto infos : {own, job}) {
        if (const auto* value = find(infos, key);
            value != nullptr && value->type == PMIX_STRING && value->data.string != nullptr) {
            return value->data.string;
        }
    }
    return "";
}

void add_app(wire::SpawnRequest& request, const pmix_app_t& given, Infos job) {
    auto& app = *request.add_apps();
    if (given.cmd != nullptr) {
        app.add_words(given.cmd);
    }
    for (char** word = given.argv; word != nullptr && word[0] != nullptr && word[1] != nullptr; ++word) {
        app.add_words(word[1]);
    }
    app.set_ranks(static_cast<std::uint32_t>(std::max(given.maxprocs, 0)));
    const Infos own(given.info, given.ninfo);
    app.set_hosts(text_of(PMIX_HOST, own, job));
    const auto folder = text_of(PMIX_WDIR, own, job);
    app.set_folder(folder.empty() && given.cwd != nullptr ? given.cwd : folder);
    const auto set = [&app](const std::string& name, const std::string& value) {
        auto& variable = *app.add_variables();
        variable.set_name(name);
        variable.set_value(value);
    };
    for (char** entry = given.env; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string assignment = *entry;
        const auto equals = assignment.find('=');
        if (assignment.starts_with("OMPI_PARENT_PORT=")) {
            request.mutable_contact()->set_port(assignment.substr(equals + 1));
        } else if (equals != std::string::npos) {
            set(assignment.substr(0, equals), assignment.substr(equals + 1));
        }
    }
    for (const auto infos : {job, own}) {
        for (const auto& info : infos) {
            if (const auto& given_variable = info.value.data.envar;
                std::string_view(info.key) == PMIX_SET_ENVAR && info.value.type == PMIX_ENVAR &&
                given_variable.envar != nullptr && given_variable.value != nullptr) {
                set(given_variable.envar, given_variable.value);
            }
        }
    }
}

pmix_status_t on_spawn(const pmix_proc_t* process, const pmix_info_t* infos, std::size_t info_count,
                       const pmix_app_t* apps, std::size_t app_count, pmix_spawn_cbfunc_t callback, void* context) {
    wire::SpawnRequest request;
    for (const auto& app : std::span(apps, app_count)) {
        add_app(request, app, {infos, info_count});
    }
    if (!request.contact().port().empty() && find({infos, info_count}, "pmix.nonpmi") == nullptr) {
        request.mutable_contact()->set_way(wire::Contact::OPEN_MPI);
    }
    request.set_personality(text_of(PMIX_PERSONALITY, {}, {infos, info_count}));
    auto event = event_of(Event::SPAWN, process);
    if (!event.has_rank()) {
        return PMIX_ERR_NOT_SUPPORTED;
    }
    event.add_data(request.SerializeAsString());
    return send_event(std::move(event), [callback, context](const Answer& answer) {
        auto spawned = process_of(answer.data(), 0);
        callback(answer.succeeded() ? PMIX_SUCCESS : PMIX_ERR_JOB_FAILED_TO_LAUNCH, spawned.nspace, context);
    });
}

} // namespace

void serve_spawn(pmix_server_module_t& functions) {
    functions.spawn = on_spawn;
}

} // namespace rdv::launch::libpmix
