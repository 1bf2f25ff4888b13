#include "launcher/files/marks.h"

#include "launcher/files/file_facts.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

constexpr std::string_view mark_prefix = ".rdv-transfer-";

} // namespace

Marks::Marks(std::string transfer, OnMade on_made) : transfer_(std::move(transfer)), on_made_(std::move(on_made)) {}

std::filesystem::path Marks::path_of(const std::filesystem::path& folder, std::string_view key) const {
    return folder / (std::string(mark_prefix) + fingerprint(transfer_ + ' ' + std::string(key)));
}

Marks::Claim Marks::claim(const std::filesystem::path& folder, std::string_view key) {
    const auto path = std::filesystem::absolute(path_of(folder, key));
    if (::mkdir(path.c_str(), S_IRWXU) != 0) {
        const int error = errno;
        const bool is_taken = error == EEXIST || exists(folder, key);
        errno = error;
        return is_taken ? Claim::lost : Claim::impossible;
    }
    made_.push_back(path);
    if (on_made_) {
        on_made_(path);
    }
    return Claim::won;
}

bool Marks::exists(const std::filesystem::path& folder, std::string_view key) const {
    return facts_of(path_of(folder, key)).has_value();
}

void Marks::remove_all() {
    for (const auto& path : made_) {
        std::error_code ignored;
        std::filesystem::remove_all(path, ignored);
    }
    made_.clear();
}

bool Marks::is_mark(std::string_view name) {
    return name.starts_with(mark_prefix);
}

std::string Marks::key_of(std::uint32_t root, const std::filesystem::path& below) {
    return std::to_string(root) + ' ' + below.string();
}

} // namespace rdv::launch
