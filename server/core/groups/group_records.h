// Groups as records for the store, and back. A group, each member, each step, a step's plan and each
// part have a record of their own, so that a change costs the same in a group of any size.
#pragma once

#include "server/core/groups/group.h"

namespace rdv::core {

/// Each of these stores the one thing, without what it holds.
void save(Journal& journal, const Group& group);
void save(Journal& journal, const Group& group, const Member& member);
void save(Journal& journal, const Group& group, const Step& step);
void save_part(Journal& journal, const Group& group, const Step& step, std::size_t index);
/// Erases the plan of a step that has ended.
void save_plan(Journal& journal, const Group& group, const Step& step);

/// Each of these erases the thing with all that it holds.
void erase(Journal& journal, const Group& group);
void erase(Journal& journal, const Group& group, const Member& member);
void erase(Journal& journal, const Group& group, const Step& step);

/// Adds a record to its group. They must come in the order of their keys. False if it fits nowhere.
[[nodiscard]] bool load(std::map<std::uint64_t, Group>& groups, const stored::Record& record);
/// Works out what follows from the group's records. False if they do not fit together.
[[nodiscard]] bool finish_loading(Group& group);

} // namespace rdv::core
