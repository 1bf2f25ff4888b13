#include "launcher/pmi/pmi_engine.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "proto/limits.h"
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
    if (call.verb != Verb::lookup) {
        return {call.rank, fmt::format("cmd={}_result {}\n", call.verb == Verb::publish ? "publish" : "unpublish",
                                       succeeded ? "info=ok rc=0 msg=success" : "info=failed rc=1 msg=refused")};
    }
    if (succeeded && fits_in_a_word(port)) {
        return {call.rank, fmt::format("cmd=lookup_result port={} info=ok rc=0 msg=success\n", port)};
    }
    return {call.rank, fmt::format("cmd=lookup_result rc=1 msg={}\n", succeeded ? "not_a_port" : "service_not_found")};
}

pmi::Send pmi::spawn_answer(Rank rank, bool succeeded) {
    return {rank, succeeded ? "cmd=spawn_result rc=0\n" : "cmd=spawn_result rc=-1\n"};
}

PmiEngine::PmiEngine(std::string world, const Layout& layout, std::uint32_t part)
    : world_(std::move(world)), universe_(layout.size()), clients_(layout.ranks(part)) {
    // A mapping that is too long aborts every MPI; without one they compare host names.
    if (auto mapping = layout.process_mapping(); mapping.size() < value_bytes) {
        values_["PMI_process_mapping"] = std::move(mapping);
    }
}

pmi::Effects PmiEngine::receive(Rank rank, std::string_view bytes) {
    pmi::Effects effects;
    auto& client = clients_.at(rank);
    while (!bytes.empty() && !client.broken) {
        const auto end = bytes.find('\n');
        client.unfinished_line += bytes.substr(0, end);
        if (client.unfinished_line.size() > line_bytes) {
            std::ranges::move(violation(rank, fmt::format("sent a PMI line of more than {} bytes", line_bytes)),
                              std::back_inserter(effects));
        } else if (end != std::string_view::npos) {
            std::ranges::move(handle(rank, std::exchange(client.unfinished_line, {})), std::back_inserter(effects));
        }
        bytes.remove_prefix(end == std::string_view::npos ? bytes.size() : end + 1);
    }
    return effects;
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
        return enter_barrier(rank);
    }
    if (command == "init" && fields["pmi_version"] == "1") {
        return {pmi::Initialized{rank}, pmi::Send{rank, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n"}};
    }
    if (command == "init") {
        return {pmi::Refused{rank, "PMI version " + in_quotes(fields["pmi_version"])},
                pmi::Send{rank, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=-1\n"}};
    }
    if (command == "finalize") {
        return {pmi::Finalized{rank}, pmi::Send{rank, "cmd=finalize_ack rc=0\n"}};
    }
    if (command == "abort") {
        // MPICH 5 returns from MPI_Abort. What the rank does then must not help its peers to a clean end.
        clients_[rank].broken = true;
        return {pmi::Aborted{rank, static_cast<int>(parse_integer(fields["exitcode"]).value_or(1)),
                             std::string(fields["message"])}};
    }
    if (const auto verb = name_verb(command)) {
        return {pmi::NameCall{rank, *verb, std::string(fields["service"]), std::string(fields["port"])}};
    }
    return violation(rank, "sent a PMI request that rdv run does not serve: " + in_quotes(line));
}

pmi::Effects PmiEngine::enter_barrier(Rank rank) {
    if (std::exchange(clients_[rank].in_barrier, true)) {
        return violation(rank, "entered a PMI barrier that it was already in");
    }
    if (++in_barrier_ < clients_.size()) {
        return {};
    }
    return {pmi::Barrier{std::exchange(puts_, {})}};
}

pmi::Effects PmiEngine::release_barrier(const std::vector<std::string>& puts) {
    for (const auto& lines : puts) {
        for (const auto line : split(lines, '\n')) {
            if (const auto space = line.find(' '); space != std::string_view::npos) {
                values_[std::string(line.substr(0, space))] = line.substr(space + 1);
            }
        }
    }
    in_barrier_ = 0;
    pmi::Effects effects;
    for (Rank rank = 0; rank < clients_.size(); ++rank) {
        clients_[rank].in_barrier = false;
        effects.emplace_back(pmi::Send{rank, "cmd=barrier_out rc=0\n"});
    }
    return effects;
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
    if (!fits_in_a_word(key) || value.size() > value_bytes) {
        return "cmd=put_result rc=-1 msg=invalid_key_or_value\n";
    }
    const auto line = fmt::format("{} {}\n", key, value);
    if (puts_.size() + line.size() >= limits::value_bytes) {
        return "cmd=put_result rc=-1 msg=too_many_puts_before_a_barrier\n";
    }
    puts_ += line;
    values_[std::string(key)] = value;
    return "cmd=put_result rc=0 msg=success\n";
}

std::string PmiEngine::get(std::string_view key) const {
    const auto found = values_.find(std::string(key));
    return found == values_.end() ? "cmd=get_result rc=-1 msg=key_not_found value=unknown\n"
                                  : fmt::format("cmd=get_result rc=0 msg=success value={}\n", found->second);
}

} // namespace rdv::launch
