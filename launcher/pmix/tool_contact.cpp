#include "launcher/pmix/tool_contact.h"

#include <list>

#include <fmt/core.h>
#include <unistd.h>

#include "support/system.h"

namespace rdv::launch {
namespace {

/// The folders of the running PMIx servers, oldest first. The list is global, because the contact file is named after
/// the process.
std::list<std::filesystem::path>& serving_folders() {
    static std::list<std::filesystem::path> folders;
    return folders;
}

/// Errors are ignored. They only keep tools from connecting.
void lead_to_oldest(const std::filesystem::path& job_folder) {
    const auto host = host_name();
    const auto file = job_folder / fmt::format("pmix.{}.tool.{}", host.substr(0, host.find('.')), ::getpid());
    std::error_code ignored;
    std::filesystem::remove(file, ignored);
    if (!serving_folders().empty()) {
        std::filesystem::copy_file(serving_folders().front() / contact_file_name, file, ignored);
    }
}

} // namespace

ToolContact::ToolContact(std::filesystem::path folder) : folder_(std::move(folder)) {
    serving_folders().push_back(folder_);
    if (serving_folders().size() == 1) {
        lead_to_oldest(folder_.parent_path());
    }
}

ToolContact::~ToolContact() {
    const bool was_oldest = serving_folders().front() == folder_;
    serving_folders().remove(folder_);
    if (was_oldest) {
        lead_to_oldest(folder_.parent_path());
    }
}

} // namespace rdv::launch
