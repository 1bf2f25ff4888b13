// The half of PmiEngine that serves PMI-2, with the ring that Slurm adds to it.
#include <fmt/core.h>

#include "launcher/pmi/pmi_engine.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

std::string ring_key(std::string_view side, Rank rank) {
    return fmt::format("rdv-ring-{}-{}", side, rank);
}

} // namespace

pmi::Effects PmiEngine::receive_pmi2(Rank rank, std::string_view& bytes) {
    using pmi::Pmi2Message;
    auto& unread = clients_[rank].unfinished_line;
    const auto fill_to = [&](std::size_t size) {
        const auto piece = bytes.substr(0, size - std::min(size, unread.size()));
        unread += piece;
        bytes.remove_prefix(piece.size());
        return unread.size() >= size;
    };
    if (!fill_to(Pmi2Message::header_bytes)) {
        return {};
    }
    const auto size = Pmi2Message::body_bytes(std::string_view(unread).substr(0, Pmi2Message::header_bytes));
    if (!size || *size > line_bytes) {
        return violation(rank, fmt::format("sent a PMI-2 request whose length is not 1 to {} bytes", line_bytes));
    }
    if (!fill_to(Pmi2Message::header_bytes + *size)) {
        return {};
    }
    const auto body = std::exchange(unread, {}).substr(Pmi2Message::header_bytes);
    const auto request = Pmi2Message::parse(body);
    return request ? handle(rank, *request) : violation(rank, "sent what is no PMI-2 request: " + in_quotes(body));
}

pmi::Effects PmiEngine::handle(Rank rank, const pmi::Pmi2Message& request) {
    const auto command = request["cmd"];
    if (auto answer = answer_at_once(rank, request); !answer.empty()) {
        return {pmi::Send{rank, std::move(answer)}};
    }
    if (command == "ring") {
        for (const auto* side : {"left", "right"}) {
            const auto key = ring_key(side, first_rank() + rank);
            if (const auto refusal = keys_.put(key, request[std::string("ring-") + side]); !refusal.empty()) {
                return {pmi::Send{rank, request.refusal(refusal)}};
            }
        }
    }
    if (command == "kvs-fence" || command == "ring") {
        return enter_barrier(rank, "", request);
    }
    if (command == "info-putnodeattr" || command == "info-getnodeattr") {
        return handle_node_attribute(rank, request);
    }
    if (command == "spawn") {
        return {pmi::Spawn{rank, pmi::spawn_request_in(request), request}};
    }
    if (command == "finalize") {
        return finalize(rank, request.answer());
    }
    if (command == "abort") {
        return abort(rank, request["exitcode"], request["msg"] + request["message"]);
    }
    using Verb = pmi::NameCall::Verb;
    for (const auto& [name, verb] : {std::pair("name-publish", Verb::publish), std::pair("name-lookup", Verb::lookup),
                                     std::pair("name-unpublish", Verb::unpublish)}) {
        if (command == name) {
            return {pmi::NameCall{rank, verb, request["name"], request["port"], request}};
        }
    }
    return {pmi::Refused{rank, "PMI-2's " + in_quotes(command)}, pmi::Send{rank, request.refusal("not served")}};
}

std::string PmiEngine::answer_at_once(Rank rank, const pmi::Pmi2Message& request) {
    const auto command = request["cmd"];
    if (command == "fullinit") {
        pmi::Pmi2Message::Fields facts{{"pmi-version", "2"},
                                       {"pmi-subversion", "0"},
                                       {"rank", std::to_string(first_rank() + rank)},
                                       {"size", std::to_string(layout_.size())},
                                       {"appnum", std::to_string(clients_[rank].app)},
                                       {"debugged", "FALSE"},
                                       {"pmiverbose", "FALSE"}};
        if (is_spawned_) {
            // Clients look only at whether this is there.
            facts.emplace_back("spawner-jobid", "parent");
        }
        return request.answer(std::move(facts));
    }
    if (command == "job-getid") {
        return request.answer({{"jobid", world_}});
    }
    if (command == "kvs-put") {
        const auto refusal = keys_.put(request["key"], request["value"]);
        return refusal.empty() ? request.answer() : request.refusal(refusal);
    }
    if (command == "kvs-get") {
        const auto job = request["jobid"];
        return request.finding(job.empty() || job == world_ ? keys_.get(request["key"]) : std::nullopt);
    }
    if (command == "info-getjobattr") {
        const auto key = request["key"];
        return request.finding(key == "universeSize" ? std::to_string(universe_) : keys_.get(key));
    }
    return {};
}

pmi::Effects PmiEngine::handle_node_attribute(Rank rank, const pmi::Pmi2Message& request) {
    const auto key = request["key"];
    if (request["cmd"] == "info-getnodeattr") {
        const auto value = node_attributes_.get(key);
        if (const auto wait = request["wait"]; value || (wait != "TRUE" && wait != "true")) {
            return {pmi::Send{rank, request.finding(value)}};
        }
        attribute_waiters_.emplace(key, std::pair(rank, request));
        return count_wait(rank);
    }
    if (const auto refusal = node_attributes_.put(key, request["value"]); !refusal.empty()) {
        return {pmi::Send{rank, request.refusal(refusal)}};
    }
    pmi::Effects effects{pmi::Send{rank, request.answer()}};
    while (const auto waiter = attribute_waiters_.extract(key)) {
        const auto& [asker, question] = waiter.mapped();
        --clients_[asker].waits;
        effects.emplace_back(pmi::Send{asker, question.finding(request["value"])});
    }
    return effects;
}

std::string PmiEngine::barrier_answer(Rank rank, const pmi::Pmi2Message& request) const {
    if (request["cmd"] != "ring") {
        return request.answer();
    }
    const Rank own = first_rank() + rank;
    const auto size = layout_.size();
    return request.answer({{"ring-count", std::to_string(own)},
                           {"ring-left", keys_.get(ring_key("right", (own + size - 1) % size)).value_or("")},
                           {"ring-right", keys_.get(ring_key("left", (own + 1) % size)).value_or("")}});
}

} // namespace rdv::launch
