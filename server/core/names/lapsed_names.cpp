#include "server/core/names/lapsed_names.h"

#include <fmt/core.h>

namespace rdv::core {
namespace {

constexpr auto lapsed_names_last = std::chrono::days(7);
/// Lapsed names have a limit of their own. Most belong to dead clients, so under the memory limit they would crowd out
/// live ones.
constexpr std::size_t most_lapsed_bytes = 64 * limits::mebibyte;

std::string lapsed_key(const stored::Name& name) {
    return fmt::format("lapsed/{:016x}/{}", name.owner(), name.name());
}

std::size_t footprint_of(const stored::Name& name) {
    constexpr std::size_t bookkeeping_bytes = 256;
    return name.ByteSizeLong() + bookkeeping_bytes;
}

} // namespace

void LapsedNames::add(stored::Name name) {
    name.set_lapsed_ms(to_ms(context_.now()));
    restore(name);
    stored::Record record;
    *record.mutable_name() = std::move(name);
    context_.journal.put(lapsed_key(record.name()), record);
    while (bytes_ > most_lapsed_bytes) {
        forget(order_.begin()->second);
    }
}

void LapsedNames::restore(const stored::Name& name) {
    const auto lease = name.owner();
    auto& kept = by_lease_[lease];
    if (kept.names.empty()) {
        order_.emplace(name.lapsed_ms(), lease);
        kept.expiry =
            context_.agenda.at(Time(Duration(name.lapsed_ms())) + lapsed_names_last, [this, lease] { forget(lease); });
    }
    kept.names.push_back(name);
    bytes_ += footprint_of(name);
}

std::vector<stored::Name> LapsedNames::take(LeaseId lease) {
    auto kept = by_lease_.extract(lease);
    if (!kept) {
        return {};
    }
    auto& names = kept.mapped().names;
    order_.erase({names.front().lapsed_ms(), lease});
    for (const auto& name : names) {
        bytes_ -= footprint_of(name);
        context_.journal.erase(lapsed_key(name));
    }
    return std::move(names);
}

} // namespace rdv::core
