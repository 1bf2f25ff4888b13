#include "support/variables.h"

#include "support/text.h"

namespace rdv {
namespace {

void add(Variables& variables, std::string_view entry) {
    if (const auto equals = entry.find('='); equals != std::string_view::npos) {
        variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
}

} // namespace

Variables parse_variables(const char* const* entries) {
    Variables variables;
    for (; entries != nullptr && *entries != nullptr; ++entries) {
        add(variables, *entries);
    }
    return variables;
}

Variables parse_variables(std::string_view entries) {
    Variables variables;
    for (const auto entry : split(entries, '\0')) {
        add(variables, entry);
    }
    return variables;
}

} // namespace rdv
