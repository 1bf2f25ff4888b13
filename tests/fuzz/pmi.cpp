// Two ranks of one job speak in turn; a NUL in the input passes the turn.
#include "launcher/pmi/pmi_engine.h"
#include "support/text.h"
#include "tests/fuzz/fuzz.h"

namespace rdv::fuzz {
namespace {

constexpr launch::Rank ranks = 2;

bool is_one_answer(std::string_view bytes) {
    using launch::pmi::Pmi2Message;
    if (bytes.starts_with("cmd=")) {
        return bytes.find('\n') == bytes.size() - 1;
    }
    const auto body = bytes.substr(Pmi2Message::header_bytes);
    return Pmi2Message::body_bytes(bytes.substr(0, Pmi2Message::header_bytes)) == body.size() &&
           Pmi2Message::parse(body);
}

void carry_out(launch::PmiEngine& engine, const launch::pmi::Effects& effects) {
    for (const auto& effect : effects) {
        if (const auto* send = std::get_if<launch::pmi::Send>(&effect)) {
            require(send->rank < ranks, "an answer goes to a rank of the job");
            require(is_one_answer(send->line), "an answer is one line, or one message of PMI-2");
        } else if (const auto* barrier = std::get_if<launch::pmi::Barrier>(&effect)) {
            const auto released = engine.release_barrier({barrier->puts}, barrier->group.name);
            require(released.size() == barrier->group.own_ranks, "a barrier releases every member");
            carry_out(engine, released);
        } else if (const auto* call = std::get_if<launch::pmi::NameCall>(&effect)) {
            carry_out(engine, {launch::pmi::name_answer(*call, true, call->port)});
        }
    }
}

} // namespace

void try_input(std::string_view input) {
    launch::PmiEngine engine("world", launch::Layout({ranks}), 0);
    launch::Rank speaker = 0;
    for (const auto turn : split(input, '\0')) {
        carry_out(engine, engine.receive(speaker, turn));
        speaker = (speaker + 1) % ranks;
    }
}

} // namespace rdv::fuzz
