#include "launcher/files/collect_writer.h"

#include <algorithm>
#include <fstream>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view key_of_drafts = "drafts";

bool have_same_content(const fs::path& left, const fs::path& right) {
    if (fs::is_symlink(left) || fs::is_symlink(right)) {
        return fs::is_symlink(left) && fs::is_symlink(right) && fs::read_symlink(left) == fs::read_symlink(right);
    }
    if (!fs::is_regular_file(right) || fs::file_size(left) != fs::file_size(right)) {
        return false;
    }
    std::ifstream one(left, std::ios::binary);
    std::ifstream other(right, std::ios::binary);
    using Bytes = std::istreambuf_iterator<char>;
    return one && other && std::equal(Bytes(one), Bytes(), Bytes(other), Bytes());
}

fs::path unused_backup_of(const fs::path& path) {
    for (unsigned number = 1;; ++number) {
        if (fs::path backup = fmt::format("{}.~{}~", path.string(), number); !facts_of(backup)) {
            return backup;
        }
    }
}

} // namespace

CollectWriter::CollectWriter(std::vector<Selection> selections, Marks& marks, std::int64_t started_ns)
    : selections_(std::move(selections)), marks_(marks), started_ns_(started_ns) {}

void CollectWriter::write(std::uint32_t source, const wire::FileChunk& chunk) {
    auto& sender = sources_[source];
    sender.host = chunk.host();
    sender.started_ns = chunk.started_ns();
    for (const auto& folder : chunk.folders()) {
        add_folder(sender, folder);
    }
    for (const auto& piece : chunk.pieces()) {
        if (piece.offset() == 0) {
            begin(sender, source, piece);
        }
        if (piece.kind() == wire::FilePiece::UNREADABLE) {
            throw std::runtime_error(fmt::format("on {}, {}", sender.host, piece.data()));
        }
        bytes_ += piece.data().size();
        if (sender.draft && sender.draft->add(piece)) {
            place(*sender.draft, {sender.host, std::min(piece.modified_ns(), piece.changed_ns()) >= sender.started_ns});
            sender.draft.reset();
            ++files_;
        }
    }
    if (chunk.last()) {
        sources_.erase(source);
    }
}

void CollectWriter::add_folder(Source& source, const wire::Folder& message) {
    auto path = message.has_parent() ? entry_in(source.folders.at(message.parent()).path, message.name())
                                     : selections_.at(message.root()).root;
    source.folders.push_back({message, std::move(path)});
    if (message.selected()) {
        make(source, source.folders.size() - 1);
    }
}

void CollectWriter::make(Source& source, std::size_t index) {
    std::vector<Folder*> missing;
    for (auto* folder = &source.folders.at(index); folder != nullptr && !folder->is_made;
         folder = folder->message.has_parent() ? &source.folders.at(folder->message.parent()) : nullptr) {
        missing.push_back(folder);
    }
    for (; !missing.empty(); missing.pop_back()) {
        maker_.make(missing.back()->path, missing.back()->message);
        missing.back()->is_made = true;
    }
}

void CollectWriter::begin(Source& source, std::uint32_t number, const wire::FilePiece& piece) {
    if (piece.kind() == wire::FilePiece::UNREADABLE) {
        return;
    }
    make(source, piece.folder());
    const auto& folder = source.folders.at(piece.folder()).path;
    const auto target = entry_in(folder, piece.name());
    const auto can_hold_drafts = [&] { return marks_.claim(folder, key_of_drafts) != Marks::Claim::impossible; };
    require_written(can_hold_drafts() || (maker_.open_up(folder) && can_hold_drafts()), target);
    source.draft.emplace(marks_.path_of(folder, key_of_drafts) / std::to_string(number), target);
}

void CollectWriter::place(const Draft& draft, const Origin& origin) {
    const auto& target = draft.place();
    const auto name = in_quotes(target.string());
    const auto facts = facts_of(target);
    if (!facts) {
        draft.move_to(target);
        origins_[target] = origin;
        return;
    }
    const bool is_new_here = std::min(facts->modified_ns, facts->changed_ns) >= started_ns_;
    auto& present = origins_.try_emplace(target, Origin{host_name(), is_new_here}).first->second;
    if (have_same_content(draft.path(), target)) {
        draft.discard();
        present = origin.is_new && !present.is_new ? origin : present;
    } else if (origin.is_new == present.is_new || S_ISDIR(facts->mode)) {
        fs::path aside = fmt::format("{}.from-{}", target.string(), origin.host);
        aside = facts_of(aside) ? unused_backup_of(aside) : aside;
        draft.move_to(aside);
        conflicts_.add(fmt::format("{} and {} have different files named {}; the second is kept as {}", present.host,
                                   origin.host, name, in_quotes(aside.string())));
    } else if (origin.is_new) {
        const auto backup = unused_backup_of(target);
        fs::rename(target, backup);
        draft.move_to(target);
        present = origin;
        replaced_.add(fmt::format("{} from {} has replaced an older file, which is kept as {}", name, origin.host,
                                  in_quotes(backup.string())));
    } else {
        draft.discard();
        outdated_.add(fmt::format("{} on {} is from before this run, so the one from {} was taken", name, origin.host,
                                  present.host));
    }
}

void CollectWriter::finish() {
    marks_.remove_all();
    maker_.close_all();
}

std::vector<std::string> CollectWriter::notes() const {
    std::vector<std::string> notes;
    for (const auto* tally : {&replaced_, &outdated_}) {
        if (tally->count != 0) {
            notes.push_back(tally->text());
        }
    }
    return notes;
}

std::optional<std::string> CollectWriter::conflict() const {
    return conflicts_.count == 0 ? std::nullopt : std::optional(conflicts_.text());
}

void CollectWriter::Tally::add(std::string text) {
    if (count++ == 0) {
        first = std::move(text);
    }
}

std::string CollectWriter::Tally::text() const {
    return count == 1 ? first : fmt::format("{} (and likewise {})", first, counted(count - 1, "other file"));
}

} // namespace rdv::launch
