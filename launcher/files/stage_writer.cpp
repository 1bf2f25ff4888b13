#include "launcher/files/stage_writer.h"

#include <algorithm>
#include <climits>

#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

std::string key_of_open_file(const fs::path& file, bool is_output) {
    return (is_output ? "output " : "open ") + file.filename().string();
}

/// The files at or below `roots` that some process on this host has open for writing, each with whether it is that
/// process's stdout or stderr.
std::vector<std::pair<fs::path, bool>> files_open_for_writing(std::vector<fs::path> roots) {
    std::error_code ignored;
    for (auto& root : roots) {
        root = fs::canonical(root, ignored);
    }
    std::erase(roots, fs::path());
    std::vector<std::pair<fs::path, bool>> files;
    for (const auto& process : roots.empty() ? std::vector<fs::path>() : entries_of("/proc")) {
        if (!parse_integer(process.filename().string())) {
            continue;
        }
        for (const auto& descriptor : entries_of(process / "fd")) {
            const auto file = fs::read_symlink(descriptor, ignored);
            const auto holds_file = [&](const fs::path& root) {
                return std::ranges::mismatch(root, file).in1 == root.end();
            };
            // The link's permissions are those with which the file was opened. Its text may be a container's path.
            if (std::ranges::any_of(roots, holds_file) &&
                (fs::symlink_status(descriptor, ignored).permissions() & fs::perms::owner_write) != fs::perms::none &&
                fs::is_regular_file(file, ignored) && fs::equivalent(descriptor, file, ignored)) {
                files.emplace_back(file, descriptor.filename() == "1" || descriptor.filename() == "2");
            }
        }
    }
    return files;
}

} // namespace

StageWriter::StageWriter(std::vector<fs::path> roots, Marks& marks) : roots_(std::move(roots)), marks_(marks) {
    for (auto& root : roots_) {
        root = root.has_filename() || !root.has_relative_path() ? root : root.parent_path();
    }
    for (const auto& [file, is_output] : files_open_for_writing(roots_)) {
        marks_.claim(file.parent_path(), key_of_open_file(file, is_output));
    }
}

void StageWriter::write(const wire::FileChunk& chunk) {
    for (const auto& folder : chunk.folders()) {
        add_folder(folder);
    }
    for (const auto& piece : chunk.pieces()) {
        if (piece.first()) {
            begin(piece);
        }
        if (draft_ && draft_->add(piece)) {
            place(folders_.at(piece.folder()), *draft_);
            draft_.reset();
        }
    }
}

void StageWriter::add_folder(const wire::Folder& message) {
    Folder folder{.root = message.root(), .holds_root = message.holds_root()};
    if (message.has_parent() ? find_child(folder, message) : find_root(folder, message)) {
        claim(folder);
        const auto facts = facts_of(folder.path, Links::follow).value_or(FileFacts{});
        folder.may_be_source = message.unmarked() && facts.inode == message.inode() &&
                               (facts.born_ns == message.born_ns() || facts.born_ns == 0 || message.born_ns() == 0);
    }
    folders_.push_back(std::move(folder));
}

bool StageWriter::find_root(Folder& folder, const wire::Folder& message) {
    const auto& root = roots_.at(message.root());
    if (!message.holds_root()) {
        folder.path = root;
        maker_.make(root, message, Links::follow);
        return true;
    }
    folder.path = folder_of(root);
    folder.below = root.filename();
    fs::create_directories(folder.path);
    std::error_code error;
    const auto target = fs::canonical(root, error);
    return error || !marks_.exists(target.parent_path(), Marks::key_of(folder.root, target.filename()));
}

/// Even if another host has marked the parent, the child may be this host's own, since it may be a mount point.
bool StageWriter::find_child(Folder& folder, const wire::Folder& message) {
    auto& parent = folders_.at(message.parent());
    if (parent.path.empty()) {
        return false;
    }
    const auto path = entry_in(parent.path, message.name());
    if (const auto facts = facts_of(path); !facts || !S_ISDIR(facts->mode)) {
        if (!may_write(parent)) {
            return false;
        }
        maker_.make(path, message, Links::keep);
    }
    folder.path = path;
    folder.below = parent.below / message.name();
    return true;
}

void StageWriter::claim(Folder& folder) {
    const auto key = Marks::key_of(folder.root, folder.below);
    folder.claim = marks_.claim(folder.path, key);
    if (folder.claim == Marks::Claim::won) {
        folder.claimed_ns = facts_of(marks_.path_of(folder.path, key)).value_or(FileFacts{}).changed_ns;
    }
}

/// A read-only folder, such as one that was staged before, is opened up only once something has to go into it.
bool StageWriter::may_write(Folder& folder) {
    if (folder.claim == Marks::Claim::impossible) {
        (void)maker_.open_up(folder.path);
        claim(folder);
        require_written(folder.claim != Marks::Claim::impossible, folder.path);
    }
    return folder.claim == Marks::Claim::won;
}

wire::Wanted StageWriter::wanted() const {
    wire::Wanted wanted;
    auto& bits = *wanted.mutable_folders();
    for (std::size_t i = 0; i < folders_.size(); ++i) {
        if (folders_[i].claim != Marks::Claim::lost) {
            bits.resize(i / CHAR_BIT + 1);
            bits.back() = static_cast<char>(static_cast<unsigned char>(bits.back()) | (1U << (i % CHAR_BIT)));
        }
    }
    return wanted;
}

void StageWriter::begin(const wire::FilePiece& piece) {
    draft_.reset();
    auto& folder = folders_.at(piece.folder());
    const bool is_about_folder = piece.kind() == wire::FilePiece::UNREADABLE && piece.name().empty();
    if (folder.claim == Marks::Claim::lost || (is_about_folder && folder.may_be_source)) {
        return;
    }
    const auto place = folder.holds_root ? roots_.at(folder.root)
                       : is_about_folder ? folder.path
                                         : entry_in(folder.path, piece.name());
    const auto facts = facts_of(place, folder.holds_root ? Links::follow : Links::keep);
    const bool is_source = facts && ((facts->inode == piece.inode() && facts->changed_ns == piece.changed_ns()) ||
                                     (folder.may_be_source && facts->changed_ns >= piece.changed_ns()));
    if (!is_source && may_write(folder)) {
        draft_.emplace(marks_.path_of(folder.path, Marks::key_of(folder.root, folder.below)) / "draft", place,
                       linked_files_);
    }
}

void StageWriter::place(const Folder& folder, const Draft& draft) {
    const auto& target = draft.place();
    const auto facts = facts_of(target);
    const auto is_open = [&](bool is_output) {
        return marks_.exists(folder.path, key_of_open_file(target, is_output));
    };
    // A file's time of modification can be set at will, and its time of change moves with each of its hard links.
    const auto is_written = [&] {
        return folder.claimed_ns != 0 && std::min(facts->modified_ns(), facts->changed_ns) > folder.claimed_ns;
    };
    const bool is_file = facts && S_ISREG(facts->mode);
    if (is_file && is_open(/*is_output=*/true)) {
        outputs_.push_back(target);
    } else if (!is_file || !(is_open(/*is_output=*/false) || is_written())) {
        draft.move_to(target);
    } else if (!have_same_content(draft.path(), target)) {
        throw std::runtime_error("cannot replace " + in_quotes(target.string()) +
                                 ", which a program has open for writing; let that end first, or use another name");
    }
}

std::vector<fs::path> StageWriter::finish() {
    marks_.remove_all();
    maker_.close_all();
    return outputs_;
}

} // namespace rdv::launch
