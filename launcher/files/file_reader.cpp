#include "launcher/files/file_reader.h"

#include <algorithm>
#include <climits>
#include <cstring>

#include <fcntl.h>
#include <fmt/core.h>
#include <fnmatch.h>
#include <unistd.h>

#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

/// These keep chunks coming from a slow file system.
constexpr int folders_per_chunk = 64;
constexpr int pieces_per_chunk = 512;

std::string cannot_read(const fs::path& path, int error) {
    return fmt::format("cannot read {}: {}", in_quotes(path.string()), std::strerror(error));
}

bool is_own_output(int file) {
    struct stat facts {};
    return ::fstat(file, &facts) == 0 && std::ranges::any_of(std::array{STDOUT_FILENO, STDERR_FILENO}, [&](int stream) {
               struct stat own {};
               return ::fstat(stream, &own) == 0 && own.st_dev == facts.st_dev && own.st_ino == facts.st_ino;
           });
}

constexpr std::string_view wildcards = "*?[";

/// Nothing if the pattern has a wildcard.
std::optional<std::string> without_escapes(const std::string& pattern) {
    std::string text;
    for (std::size_t i = 0; i < pattern.size(); ++i) {
        if (wildcards.find(pattern[i]) != std::string_view::npos) {
            return std::nullopt;
        }
        i += pattern[i] == '\\' && i + 1 < pattern.size() ? 1 : 0;
        text += pattern[i];
    }
    return text;
}

} // namespace

std::string pattern_in(const fs::path& folder, const std::string& pattern) {
    std::string escaped;
    for (const char c : folder.string()) {
        escaped += c == '\\' || c == '{' || wildcards.find(c) != std::string_view::npos ? "\\" : "";
        escaped += c;
    }
    return fs::path(escaped) / pattern;
}

std::vector<Selection> Selection::of_paths(const std::vector<fs::path>& paths) {
    std::vector<Selection> selections;
    selections.reserve(paths.size());
    for (const auto& path : paths) {
        selections.push_back({path});
    }
    return selections;
}

std::vector<Selection> Selection::of_patterns(const std::vector<std::string>& patterns) {
    std::vector<Selection> selections;
    for (const auto& pattern : patterns) {
        auto path = fs::path(pattern).lexically_normal();
        path = path.has_filename() ? path : path.parent_path();
        auto& selection = selections.emplace_back();
        for (auto part = path.begin(); part != path.end(); ++part) {
            const bool is_name = *part != "/" && *part != "." && *part != "..";
            const auto literal = without_escapes(*part);
            if (!selection.patterns.empty() || !literal || (is_name && std::next(part) == path.end())) {
                selection.patterns.push_back(*part);
            } else {
                selection.root /= *literal;
            }
        }
        selection.root = selection.root.empty() ? "." : selection.root;
    }
    return selections;
}

void check_stage_paths(const std::vector<fs::path>& paths) {
    for (const auto& path : paths) {
        const auto facts = facts_of(path, Links::follow);
        if (!facts || ::access(path.c_str(), R_OK) != 0) {
            throw std::runtime_error(cannot_read(path, errno));
        }
        if (!S_ISREG(facts->mode) && !S_ISDIR(facts->mode)) {
            throw std::runtime_error(in_quotes(path.string()) + " is not a file or a folder");
        }
    }
}

FileReader::FileReader(std::vector<Selection> selections, Marks& marks)
    : selections_(std::move(selections)), marks_(marks) {
    for (std::uint32_t root = 0; root < selections_.size(); ++root) {
        add_root(root);
    }
}

void FileReader::add_root(std::uint32_t root) {
    const auto& [path, patterns] = selections_[root];
    if (patterns.empty()) {
        check_stage_paths({path});
    }
    Folder folder;
    folder.message.set_root(root);
    auto facts = facts_of(path, Links::follow);
    if (!facts && errno != ENOENT && errno != ENOTDIR) {
        // Reading the folder's files will report why it cannot be reached.
        facts.emplace();
    } else if (facts && !S_ISDIR(facts->mode)) {
        folder.message.set_holds_root(true);
        folder.bytes = facts->stored_bytes;
        facts = patterns.empty() ? facts_of(folder_of(path), Links::follow) : std::nullopt;
    }
    if (facts) {
        add_folder(std::move(folder), *facts);
    }
}

void FileReader::add_folder(Folder folder, const FileFacts& facts) {
    folder.message.set_mode(facts.mode & ALLPERMS);
    folder.message.set_inode(facts.inode);
    folder.message.set_born_ns(facts.born_ns);
    *folder.message.mutable_modified() = message_of(facts.modified);
    folder.message.set_selected(folder.depth >= selections_[folder.message.root()].patterns.size());
    folders_.push_back(std::move(folder));
}

fs::path FileReader::path_of(const Folder& folder) const {
    const auto& root = selections_[folder.message.root()].root;
    return folder.message.holds_root() ? folder_of(root) : folder.below.empty() ? root : root / folder.below;
}

bool FileReader::takes_files(const Folder& folder) const {
    return folder.depth + 1 >= selections_[folder.message.root()].patterns.size();
}

std::optional<FileFacts> FileReader::facts_of_entry(const Folder& folder, const std::string& name) const {
    const auto& patterns = selections_[folder.message.root()].patterns;
    const auto path = path_of(folder) / name;
    const bool is_named = folder.depth + 1 == patterns.size() && without_escapes(patterns.back());
    if (folder.message.holds_root() || !takes_files(folder)) {
        return facts_of(path, Links::follow);
    }
    const auto target = is_named ? facts_of(path, Links::follow) : std::nullopt;
    return target && S_ISDIR(target->mode) ? target : facts_of(path);
}

std::vector<std::string> FileReader::names_in(const Folder& folder, std::error_code& error) const {
    const auto& [root, patterns] = selections_[folder.message.root()];
    if (folder.message.holds_root()) {
        return {root.filename()};
    }
    std::vector<std::string> names;
    for (fs::directory_iterator entry(path_of(folder), error); !error && entry != fs::end(entry);
         entry.increment(error)) {
        auto name = entry->path().filename().string();
        if (!Marks::is_mark(name) && (folder.depth >= patterns.size() ||
                                      ::fnmatch(patterns[folder.depth].c_str(), name.c_str(), FNM_PERIOD) == 0)) {
            names.push_back(std::move(name));
        }
    }
    std::ranges::sort(names);
    return names;
}

wire::FileChunk FileReader::next_folders() {
    wire::FileChunk chunk;
    for (; listed_ < folders_.size() && chunk.folders_size() < folders_per_chunk; ++listed_) {
        mark(folders_[listed_]);
        *chunk.add_folders() = folders_[listed_].message;
        list(listed_);
    }
    chunk.set_listed(listed_ == folders_.size());
    return chunk;
}

std::uint64_t FileReader::mark_all() {
    while (!next_folders().listed()) {
    }
    return matches_;
}

void FileReader::mark(Folder& folder) {
    const auto root = folder.message.root();
    const auto& path = selections_[root].root;
    const bool is_file = folder.message.holds_root();
    const auto claim = marks_.claim(path_of(folder), Marks::key_of(root, is_file ? path.filename() : folder.below));
    folder.is_own = claim != Marks::Claim::lost;
    folder.message.set_unmarked(claim == Marks::Claim::impossible);
    if (is_file && fs::is_symlink(path)) {
        const auto target = fs::canonical(path);
        marks_.claim(target.parent_path(), Marks::key_of(root, target.filename()));
    }
}

void FileReader::list(std::uint32_t index) {
    if (folders_[index].message.holds_root()) {
        return;
    }
    // An error is ignored here, because it is reported when the folder's files are read.
    std::error_code ignored;
    for (const auto& name : names_in(folders_[index], ignored)) {
        auto& folder = folders_[index];
        const auto facts = facts_of_entry(folder, name);
        if (facts && S_ISDIR(facts->mode)) {
            Folder child{.below = folder.below / name, .depth = folder.depth + 1};
            child.message.set_root(folder.message.root());
            child.message.set_parent(index);
            child.message.set_name(name);
            add_folder(std::move(child), *facts);
        } else if (facts && takes_files(folder)) {
            folder.bytes += S_ISREG(facts->mode) ? facts->stored_bytes : 0;
            ++matches_;
        }
    }
}

void FileReader::want(const wire::Wanted& wanted) {
    const auto& bits = wanted.folders();
    const auto receiver = std::hash<std::string>{}(std::to_string(receivers_++));
    for (std::size_t i = 0; i < std::min(folders_.size(), bits.size() * CHAR_BIT); ++i) {
        if ((static_cast<unsigned char>(bits[i / CHAR_BIT]) & (1U << (i % CHAR_BIT))) != 0) {
            want(folders_[i]);
            folders_[i].audience += receiver;
        }
    }
}

void FileReader::want_own() {
    for (auto& folder : folders_) {
        if (folder.is_own) {
            want(folder);
        }
    }
}

void FileReader::want(Folder& folder) {
    total_bytes_ += std::exchange(folder.is_wanted, true) ? 0 : folder.bytes;
}

wire::FileChunk FileReader::next_files(std::size_t bytes) {
    wire::FileChunk chunk;
    chunk.set_total_bytes(total_bytes_);
    for (std::size_t used = 0; used < bytes && chunk.pieces_size() < pieces_per_chunk;) {
        if (!file_ && !begin_next_entry()) {
            chunk.set_last(true);
            break;
        }
        auto& piece = *chunk.add_pieces() = current_;
        current_.clear_first();
        if (file_) {
            read_into(piece, bytes - used);
        }
        used += piece.ByteSizeLong();
    }
    return chunk;
}

bool FileReader::begin_next_entry() {
    while (!names_.empty() || begun_ < folders_.size()) {
        current_.Clear();
        current_.set_first(true);
        if (!names_.empty()) {
            const auto name = std::move(names_.back());
            names_.pop_back();
            if (begin_entry(name)) {
                return true;
            }
        } else if (const auto& folder = folders_[begun_++]; folder.is_wanted) {
            std::error_code error;
            names_ = names_in(folder, error);
            std::ranges::reverse(names_);
            if (error && error != std::errc::no_such_file_or_directory) {
                current_.set_folder(begun_ - 1);
                give_up(current_, cannot_read(path_of(folder), error.value()));
                return true;
            }
        }
    }
    return false;
}

bool FileReader::begin_entry(const std::string& name) {
    const auto& folder = folders_[begun_ - 1];
    const bool is_root = folder.message.holds_root();
    path_ = path_of(folder) / name;
    current_.set_folder(begun_ - 1);
    current_.set_name(name);
    const auto failed = [&](int error) {
        give_up(current_, cannot_read(path_, error));
        return is_root || error != ENOENT;
    };
    const auto facts = facts_of_entry(folder, name);
    if (!facts) {
        return failed(errno);
    }
    if (S_ISDIR(facts->mode) || !takes_files(folder)) {
        return false;
    }
    facts_ = *facts;
    current_.set_mode(facts_.mode & ACCESSPERMS);
    *current_.mutable_modified() = message_of(facts_.modified);
    current_.set_changed_ns(facts_.changed_ns);
    current_.set_inode(facts_.inode);
    if (S_ISLNK(facts_.mode)) {
        std::error_code error;
        current_.set_kind(wire::FilePiece::LINK);
        current_.set_data(fs::read_symlink(path_, error).string());
        return !error || failed(error.value());
    }
    if (!S_ISREG(facts_.mode)) {
        give_up(current_, in_quotes(path_.string()) + " is not a file, a folder or a link");
        return true;
    }
    if (const auto sent = link_numbers_.find(identity()); sent != link_numbers_.end()) {
        current_.set_kind(wire::FilePiece::HARD_LINK);
        current_.set_link_number(sent->second);
        return true;
    }
    if (file_.reset(::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)); !file_) {
        return failed(errno);
    }
    if (is_own_output(file_.get())) {
        file_.reset();
    }
    checksum_ = 0;
    return static_cast<bool>(file_);
}

std::array<std::uint64_t, 3> FileReader::identity() const {
    return {facts_.device, facts_.inode, folders_[begun_ - 1].audience};
}

std::uint64_t FileReader::seek_data() {
    if (facts_.stored_bytes == facts_.bytes) {
        return facts_.bytes;
    }
    const auto data = ::lseek(file_.get(), static_cast<off_t>(current_.offset()), SEEK_DATA);
    if (data >= 0 || errno == ENXIO) {
        current_.set_offset(std::min(static_cast<std::uint64_t>(data), facts_.bytes));
    }
    // A failure gives -1, which as an unsigned number is beyond the file's end.
    return std::min(static_cast<std::uint64_t>(::lseek(file_.get(), data, SEEK_HOLE)), facts_.bytes);
}

void FileReader::read_into(wire::FilePiece& piece, std::size_t bytes) {
    const auto end = seek_data();
    const auto offset = current_.offset();
    auto& data = *piece.mutable_data();
    data.resize(std::min<std::uint64_t>(bytes, end - offset));
    const auto count = ::pread(file_.get(), data.data(), data.size(), static_cast<off_t>(offset));
    struct stat facts {};
    if (count < 0 || ::fstat(file_.get(), &facts) != 0) {
        give_up(piece, cannot_read(path_, errno));
        return;
    }
    if ((count == 0 && !data.empty()) || in_nanoseconds(facts.st_mtim) != facts_.modified_ns()) {
        give_up(piece, in_quotes(path_.string()) + " changed while it was read", wire::FilePiece::CHANGING);
        return;
    }
    data.resize(static_cast<std::size_t>(count));
    checksum_ = extend_checksum(checksum_, data);
    piece.set_offset(offset);
    current_.set_offset(offset + data.size());
    if (current_.offset() == facts_.bytes) {
        piece.set_checksum(checksum_);
        piece.set_size(facts_.bytes);
        if (facts_.names > 1) {
            piece.set_link_number(link_numbers_.emplace(identity(), link_numbers_.size() + 1).first->second);
        }
        file_.reset();
    }
}

void FileReader::give_up(wire::FilePiece& piece, const std::string& why, wire::FilePiece::Kind kind) {
    piece.set_kind(kind);
    piece.set_data(why);
    file_.reset();
}

} // namespace rdv::launch
