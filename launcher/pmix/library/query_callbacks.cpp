// What ranks and tools may ask and say: PMIx_Query_info, PMIx_Log, and a tool's request to connect.
#include <algorithm>
#include <chrono>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <syslog.h>
#include <unistd.h>

#include "launcher/pmix/library/callbacks.h"
#include "launcher/pmix/library/connections.h"
#include "launcher/pmix/library/launcher_connection.h"
#include "support/system.h"

namespace rdv::launch::libpmix {
namespace {

struct Question {
    std::string key;
    /// The qualifiers, or else the step's own world and this host.
    std::string nspace;
    std::string host;
};

void add_namespaces(const Question& question, const Answer& facts, InfoArray& results) {
    std::vector<std::string> names;
    for (const auto& world : facts.worlds()) {
        names.push_back(world.nspace());
    }
    results.add(question.key.c_str(), fmt::format("{}", fmt::join(names, ",")));
}

void add_process_table(const Question& question, const Answer& facts, InfoArray& results) {
    const auto world = std::ranges::find(facts.worlds(), question.nspace, &wire::WorldTable::nspace);
    if (world == facts.worlds().end()) {
        return;
    }
    auto processes = world->processes();
    std::vector<pmix_proc_info_t> table;
    for (pmix_rank_t rank = 0; auto& process : processes) {
        if (question.key == PMIX_QUERY_PROC_TABLE || process.host() == question.host) {
            auto& entry = table.emplace_back();
            entry.proc = process_of(question.nspace, rank);
            entry.hostname = process.mutable_host()->data();
            entry.executable_name = process.mutable_program()->data();
            entry.pid = static_cast<pid_t>(process.pid());
            entry.state = process.has_ended()  ? PMIX_PROC_STATE_TERMINATED
                          : process.pid() != 0 ? PMIX_PROC_STATE_RUNNING
                                               : PMIX_PROC_STATE_LAUNCH_UNDERWAY;
        }
        ++rank;
    }
    const pmix_data_array_t array{PMIX_PROC_INFO, table.size(), table.data()};
    results.load(question.key.c_str(), &array, PMIX_DATA_ARRAY);
}

void add_time_left(const Question& question, const Answer& facts, InfoArray& results) {
    using namespace std::chrono;
    if (facts.deadline_ms() != 0) {
        const auto left = milliseconds(facts.deadline_ms()) - system_clock::now().time_since_epoch();
        results.add(question.key.c_str(),
                    static_cast<std::uint32_t>(std::max(duration_cast<seconds>(left), seconds(0)).count()));
    }
}

// There are no process sets but those that MPI makes by itself.
void add_set_count(const Question& question, const Answer& /*facts*/, InfoArray& results) {
    const std::size_t none = 0;
    results.load(question.key.c_str(), &none, PMIX_SIZE);
}

void add_set_names(const Question& question, const Answer& /*facts*/, InfoArray& results) {
    results.add(question.key.c_str(), std::string());
}

void add_known_keys(const Question& question, const Answer& facts, InfoArray& results);

struct Responder {
    /// Adds nothing if there is no answer.
    void (*add)(const Question&, const Answer&, InfoArray&);
    bool needs_worlds = false;
};

const std::map<std::string, Responder>& responders() {
    static const std::map<std::string, Responder> all{{PMIX_QUERY_NAMESPACES, {add_namespaces, true}},
                                                      {PMIX_QUERY_PROC_TABLE, {add_process_table, true}},
                                                      {PMIX_QUERY_LOCAL_PROC_TABLE, {add_process_table, true}},
                                                      {PMIX_TIME_REMAINING, {add_time_left}},
                                                      {PMIX_QUERY_NUM_PSETS, {add_set_count}},
                                                      {PMIX_QUERY_PSET_NAMES, {add_set_names}},
                                                      {PMIX_QUERY_SUPPORTED_KEYS, {add_known_keys}}};
    return all;
}

void add_known_keys(const Question& question, const Answer& /*facts*/, InfoArray& results) {
    std::vector<std::string> keys;
    for (const auto& [key, responder] : responders()) {
        keys.push_back(key);
    }
    results.add(question.key.c_str(), fmt::format("{}", fmt::join(keys, ",")));
}

pmix_status_t on_query(pmix_proc_t* process, pmix_query_t* queries, std::size_t count, pmix_info_cbfunc_t callback,
                       void* context) {
    auto event = event_of(Event::QUERY, process);
    std::vector<Question> questions;
    std::size_t asked = 0;
    for (const auto& query : std::span(queries, count)) {
        const auto qualifier = [&](const char* key, const std::string& otherwise) {
            const auto text = text_in(find({query.qualifiers, query.nqual}, key));
            return text.empty() ? otherwise : text;
        };
        for (char** key = query.keys; key != nullptr && *key != nullptr; ++key, ++asked) {
            if (const auto responder = responders().find(*key); responder != responders().end()) {
                questions.push_back(
                    {*key, qualifier(PMIX_NSPACE, own_namespace()), qualifier(PMIX_HOSTNAME, host_name())});
                event.set_number(event.number() != 0 || responder->second.needs_worlds ? 1 : 0);
            }
        }
    }
    if (questions.empty()) {
        return PMIX_ERR_NOT_SUPPORTED;
    }
    return send_event(std::move(event), [=](const Answer& facts) {
        if (!facts.succeeded()) {
            callback(PMIX_ERR_UNREACH, nullptr, 0, context, nullptr, nullptr);
            return;
        }
        auto results = std::make_unique<InfoArray>();
        for (const auto& question : questions) {
            responders().at(question.key).add(question, facts, *results);
        }
        const auto answered = results->size();
        const pmix_status_t status = answered == asked ? PMIX_SUCCESS
                                     : answered == 0   ? PMIX_ERR_NOT_FOUND
                                                       : PMIX_ERR_PARTIAL_SUCCESS;
        lend(std::move(results), status, callback, context);
    });
}

void on_log(const pmix_proc_t* process, const pmix_info_t* data, std::size_t count, const pmix_info_t* directives,
            std::size_t directive_count, pmix_op_cbfunc_t callback, void* context) {
    const bool only_once = number_in(find({directives, directive_count}, PMIX_LOG_ONCE)).value_or(0) != 0;
    auto event = event_of(Event::LOG, process);
    std::array<std::string, 2> streams;
    bool logged = false;
    for (const auto& entry : Infos(data, count)) {
        const std::string_view channel = entry.key;
        const auto text = text_in(&entry.value);
        if (logged && only_once) {
            break;
        }
        if (channel == PMIX_LOG_STDOUT || channel == PMIX_LOG_STDERR) {
            streams.at(channel == PMIX_LOG_STDOUT ? 0 : 1) += text + (text.ends_with('\n') ? "" : "\n");
            logged = true;
        } else if (channel == PMIX_LOG_SYSLOG || channel == PMIX_LOG_LOCAL_SYSLOG) {
            const auto priority = number_in(find({directives, directive_count}, PMIX_LOG_SYSLOG_PRI));
            ::syslog(static_cast<int>(priority.value_or(LOG_ERR) & LOG_PRIMASK), "%s", text.c_str());
            logged = true;
        }
    }
    event.mutable_data()->Add(streams.begin(), streams.end());
    // The library does not expect its callback before this has returned.
    send_event(std::move(event), [=](const Answer& answer) {
        if (callback != nullptr) {
            callback(logged && answer.succeeded() ? PMIX_SUCCESS : PMIX_ERR_NOT_SUPPORTED, context);
        }
    });
}

/// The user id that a tool states is not checked, since it proves nothing. connections.h has already asked the kernel
/// who owns the connection.
void on_tool(pmix_info_t* infos, std::size_t count, pmix_tool_connection_cbfunc_t callback, void* context) {
    static std::uint64_t tools = 0;
    const auto given = text_in(find({infos, count}, PMIX_NSPACE));
    const auto* rank = find({infos, count}, PMIX_RANK);
    auto tool = given.empty() ? process_of(fmt::format("rdv-tool-{}-{}", ::getpid(), ++tools), 0)
                              : process_of(given, rank != nullptr ? rank->data.rank : 0);
    callback(all_users_were_verified() ? PMIX_SUCCESS : PMIX_ERR_NO_PERMISSIONS, &tool, context);
}

} // namespace

void serve_queries(pmix_server_module_t& functions) {
    functions.query = on_query;
    functions.log = on_log;
    functions.tool_connected = on_tool;
}

} // namespace rdv::launch::libpmix
