#include "launcher/pmi/pmi_engine.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::launch {
namespace {

using Verb = pmi::NameCall::Verb;

/// Words of KEY=VALUE. A value or a message runs to the end of the line, spaces included.
std::map<std::string_view, std::string_view> parse_fields(std::string_view line) {
    std::map<std::string_view, std::string_view> fields;
    while (!line.empty()) {
        const bool is_last = line.starts_with("value=") || line.starts_with("message=");
        const auto word = is_last ? line : line.substr(0, line.find_first_of(" \t"));
        if (const auto equals = word.find('='); equals != std::string_view::npos) {
            fields.emplace(word.substr(0, equals), word.substr(equals + 1));
        }
        line.remove_prefix(std::min(line.size(), word.size() + 1));
    }
    return fields;
}

std::optional<Verb> name_verb(std::string_view command) {
    if (command == "publish_name") {
        return Verb::publish;
    }
    if (command == "lookup_name") {
        return Verb::lookup;
    }
    return command == "unpublish_name" ? std::optional(Verb::unpublish) : std::nullopt;
}

bool fits_in_a_word(std::string_view text) {
    return !text.empty() && text.size() < PmiEngine::value_bytes &&
           std::ranges::none_of(text, [](unsigned char letter) { return letter <= ' '; });
}

} // namespace

pmi::Send pmi::name_answer(const NameCall& call, bool succeeded, std::string_view port) {
    if (const auto& request = call.pmi2_request) {
        if (!succeeded || port.size() >= PmiEngine::value_bytes) {
            return {call.rank, request->refusal(call.verb == Verb::publish ? "refused" : "service not found")};
        }
        // Slurm's client reads the value, and MPICH's the port.
        const std::string text(port);
        return {call.rank, call.verb == Verb::lookup
                               ? request->answer({{"found", "TRUE"}, {"value", text}, {"port", text}})
                               : request->answer()};
    }
    if (call.verb != Verb::lookup) {
        return {call.rank, fmt::format("cmd={}_result {}\n", call.verb == Verb::publish ? "publish" : "unpublish",
                                       succeeded ? "info=ok rc=0 msg=success" : "info=failed rc=1 msg=refused")};
    }
    if (succeeded && fits_in_a_word(port)) {
        return {call.rank, fmt::format("cmd=lookup_result port={} info=ok rc=0 msg=success\n", port)};
    }
    return {call.rank, fmt::format("cmd=lookup_result rc=1 msg={}\n", succeeded ? "not_a_port" : "service_not_found")};
}

pmi::Send pmi::spawn_answer(const Spawn& spawn, const std::string& world) {
    if (const auto& request = spawn.pmi2_request) {
        return {spawn.rank, world.empty() ? request->refusal("cannot spawn") : request->answer({{"jobid", world}})};
    }
    return {spawn.rank, world.empty() ? "cmd=spawn_result rc=-1\n" : "cmd=spawn_result rc=0\n"};
}

PmiEngine::PmiEngine(std::string world, const Layout& layout, std::uint32_t part)
    : world_(std::move(world)), layout_(layout), part_(part), universe_(layout.size()), clients_(layout.ranks(part)) {
    // A mapping that is too long aborts every MPI; without one they compare host names.
    if (auto mapping = layout.process_mapping(); mapping.size() < value_bytes) {
        keys_.preset("PMI_process_mapping", std::move(mapping));
    }
}

pmi::Effects PmiEngine::receive(Rank rank, std::string_view bytes) {
    pmi::Effects effects;
    auto& client = clients_.at(rank);
    while (!bytes.empty() && !client.broken) {
        std::ranges::move(client.speaks_pmi2 ? receive_pmi2(rank, bytes) : receive_line(rank, bytes),
                          std::back_inserter(effects));
    }
    return effects;
}

pmi::Effects PmiEngine::receive_line(Rank rank, std::string_view& bytes) {
    auto& line = clients_[rank].unfinished_line;
    const auto end = bytes.find('\n');
    line += bytes.substr(0, end);
    bytes.remove_prefix(end == std::string_view::npos ? bytes.size() : end + 1);
    if (line.size() > line_bytes) {
        return violation(rank, fmt::format("sent a PMI line of more than {} bytes", line_bytes));
    }
    return end == std::string_view::npos ? pmi::Effects{} : handle(rank, std::exchange(line, {}));
}

pmi::Effects PmiEngine::handle(Rank rank, std::string_view line) {
    if (auto& spawn = clients_[rank].spawn; spawn.takes(line)) {
        auto request = spawn.add(line);
        return request ? pmi::Effects{pmi::Spawn{rank, std::move(*request)}} : pmi::Effects{};
    }
    auto fields = parse_fields(line);
    const auto command = fields["cmd"];
    if (auto answer = fact(rank, command); !answer.empty()) {
        return {pmi::Send{rank, std::move(answer)}};
    }
    if (command == "put" || command == "get") {
        return {pmi::Send{rank, command == "put" ? put(fields["key"], fields["value"]) : get(fields["key"])}};
    }
    if (command == "barrier_in") {
        return enter_barrier(rank, fields["group"]);
    }
    if (command == "init") {
        return initialize(rank, fields["pmi_version"]);
    }
    if (command == "finalize") {
        return finalize(rank, "cmd=finalize_ack rc=0\n");
    }
    if (command == "abort") {
        return abort(rank, fields["exitcode"], std::string(fields["message"]));
    }
    if (const auto verb = name_verb(command)) {
        return {pmi::NameCall{rank, *verb, std::string(fields["service"]), std::string(fields["port"])}};
    }
    return violation(rank, "sent a PMI request that rdv run does not serve: " + in_quotes(line));
}

pmi::Effects PmiEngine::initialize(Rank rank, std::string_view version) {
    if (version != "1" && version != "2") {
        return {pmi::Refused{rank, "PMI version " + in_quotes(version)},
                pmi::Send{rank, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=-1\n"}};
    }
    clients_[rank].speaks_pmi2 = version == "2";
    // MPICH 5 asks for 1.1, and can use barriers of groups only if it is offered 1.2.
    return {pmi::Initialized{rank},
            pmi::Send{rank, fmt::format("cmd=response_to_init pmi_version={} pmi_subversion={} rc=0\n", version,
                                        version == "1" ? 2 : 0)}};
}

pmi::Effects PmiEngine::finalize(Rank rank, std::string answer) {
    // The next program of a script begins with a line again.
    clients_[rank].speaks_pmi2 = false;
    // MPICH 5 has no barrier here, so this job could succeed while another has yet to report an MPI_Abort.
    if (++finalizes_ % clients_.size() == 0) {
        return {pmi::Finalized{rank}, pmi::LastFinalize{{rank, std::move(answer)}}};
    }
    return {pmi::Finalized{rank}, pmi::Send{rank, std::move(answer)}};
}

pmi::Effects PmiEngine::abort(Rank rank, std::string_view status, std::string message) {
    // MPICH 5 returns from MPI_Abort. What the rank does then must not help its peers to a clean end.
    clients_[rank].broken = true;
    return {pmi::Aborted{rank, static_cast<int>(parse_integer(status).value_or(1)), std::move(message)}};
}

pmi::Effects PmiEngine::enter_barrier(Rank rank, std::string_view group_text,
                                      const std::optional<pmi::Pmi2Message>& request) {
    auto group = pmi::parse_barrier_group(group_text, layout_, first_rank() + rank);
    if (!group) {
        return violation(rank, "entered a PMI barrier for a group that it is not in: " + in_quotes(group_text));
    }
    auto& barrier = barriers_[group->name];
    if (!barrier.entered.try_emplace(rank, request).second) {
        return violation(rank, "entered a PMI barrier that it was already in");
    }
    auto effects = count_wait(rank);
    if (effects.empty() && barrier.entered.size() == group->own_ranks) {
        barrier.group = *group;
        barrier.position = keys_.position();
        const bool has_all_parts = group->parts.size() == layout_.parts();
        std::erase(barrier.group.parts, part_);
        effects.emplace_back(pmi::Barrier{has_all_parts ? keys_.news_for_all() : keys_.news_for(barrier.group.parts),
                                          std::move(*group)});
    }
    return effects;
}

pmi::Effects PmiEngine::release_barrier(const std::vector<std::string>& puts, const std::string& name) {
    const auto barrier = std::move(barriers_.at(name));
    barriers_.erase(name);
    for (const auto& news : puts) {
        keys_.merge(news);
    }
    if (barrier.group.parts.size() + 1 == layout_.parts()) {
        keys_.reached_all(barrier.position);
    } else {
        keys_.reached(barrier.group.parts, barrier.position);
    }
    const auto line =
        name.empty() ? "cmd=barrier_out rc=0\n" : fmt::format("cmd=barrier_out tag={}\n", barrier.group.tag);
    pmi::Effects effects;
    for (const auto& [rank, request] : barrier.entered) {
        --clients_[rank].waits;
        effects.emplace_back(pmi::Send{rank, request ? barrier_answer(rank, *request) : line});
    }
    return effects;
}

pmi::Effects PmiEngine::count_wait(Rank rank) {
    return ++clients_[rank].waits > most_waits
               ? violation(rank, fmt::format("waits for more than {} PMI answers at once", most_waits))
               : pmi::Effects{};
}

pmi::Effects PmiEngine::violation(Rank rank, std::string what) {
    clients_[rank].broken = true;
    return {pmi::Violation{rank, std::move(what)}};
}

/// The answer to a question that has a fixed one; else empty.
std::string PmiEngine::fact(Rank rank, std::string_view command) const {
    if (command == "get_maxes") {
        return fmt::format("cmd=maxes kvsname_max=256 keylen_max=64 vallen_max={} rc=0\n", value_bytes);
    }
    if (command == "get_appnum") {
        return fmt::format("cmd=appnum appnum={} rc=0\n", clients_[rank].app);
    }
    if (command == "get_universe_size") {
        return fmt::format("cmd=universe_size size={} rc=0\n", universe_);
    }
    return command == "get_my_kvsname" ? fmt::format("cmd=my_kvsname kvsname={} rc=0\n", world_) : "";
}

std::string PmiEngine::put(std::string_view key, std::string_view value) {
    const auto refusal = keys_.put(key, value);
    return refusal.empty() ? "cmd=put_result rc=0 msg=success\n"
                           : fmt::format("cmd=put_result rc=-1 msg={}\n", refusal);
}

std::string PmiEngine::get(std::string_view key) const {
    // A rank that speaks PMI-2 may have put several lines.
    const auto value = keys_.get(key);
    return !value || value->find('\n') != std::string::npos
               ? "cmd=get_result rc=-1 msg=key_not_found value=unknown\n"
               : fmt::format("cmd=get_result rc=0 msg=success value={}\n", *value);
}

} // namespace rdv::launch
