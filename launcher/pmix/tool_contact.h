// The file by which a PMIx tool finds a launcher, given the launcher's process id.
//
// Tools search $TMPDIR for it, and give up if they find several. So a launcher has one, in its job's folder, which
// leads to one of its steps' servers. Each of those answers for the whole group.
#pragma once

#include <filesystem>

namespace rdv::launch {

/// The PMIx server leaves its address in this file of its folder, where no tool looks.
inline constexpr const char* contact_file_name = "contact";

/// While it lives, tools may be led to the server whose folder is `folder`.
class ToolContact {
public:
    explicit ToolContact(std::filesystem::path folder);
    ToolContact(const ToolContact&) = delete;
    ToolContact& operator=(const ToolContact&) = delete;
    ~ToolContact();

private:
    std::filesystem::path folder_;
};

} // namespace rdv::launch
