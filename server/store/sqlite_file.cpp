#include "server/store/sqlite_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <zlib.h>

#include "server/store/migration.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::store {
namespace {

constexpr std::uint32_t application_id = 0x72647673; // "rdvs"
constexpr std::size_t header_bytes = 100;
constexpr std::size_t version_offset = 60;
constexpr std::size_t application_id_offset = 68;

std::uint32_t number_at(const std::string& header, std::size_t offset) {
    std::uint32_t number = 0;
    for (const char byte : header.substr(offset, 4)) {
        number = number << 8U | static_cast<unsigned char>(byte);
    }
    return number;
}

/// SQLite checks its own structure, but not what the rows hold.
std::int64_t checksum(std::string_view key, std::string_view value) {
    uLong sum = 0;
    for (const auto part : {key, value}) {
        sum = part.empty() ? sum : ::crc32_z(sum, reinterpret_cast<const Bytef*>(part.data()), part.size());
    }
    return static_cast<std::int64_t>(sum);
}

std::string column(sqlite3_stmt* row, int index) {
    const auto* bytes = static_cast<const char*>(::sqlite3_column_blob(row, index));
    return bytes == nullptr ? "" : std::string(bytes, static_cast<std::size_t>(::sqlite3_column_bytes(row, index)));
}

void bind(sqlite3_stmt* statement, int index, const std::string& bytes) {
    ::sqlite3_bind_blob64(statement, index, bytes.data(), bytes.size(), SQLITE_STATIC);
}

std::filesystem::path journal_of(const std::filesystem::path& path) {
    return path.string() + "-journal";
}

} // namespace

std::runtime_error SqliteFile::damaged(const std::string& shown_as, const std::string& how) {
    return std::runtime_error(fmt::format("the state {} is damaged ({}) and has been left as it is; put back a copy, "
                                          "or move it away to start afresh",
                                          in_quotes(shown_as), how));
}

void SqliteFile::Close::operator()(sqlite3* database) const {
    ::sqlite3_close(database);
}

void SqliteFile::Close::operator()(sqlite3_stmt* statement) const {
    ::sqlite3_finalize(statement);
}

void SqliteFile::check_header(const std::filesystem::path& path, const std::string& shown_as) {
    const auto header = read_file(path, header_bytes).value_or("");
    if (header.empty()) {
        return;
    }
    if (header.size() < header_bytes || !header.starts_with("SQLite format 3") ||
        number_at(header, application_id_offset) != application_id) {
        throw damaged(shown_as, "it is not an rdv state file");
    }
    if (const auto version = number_at(header, version_offset); version > state_format_version) {
        throw std::runtime_error(fmt::format("the state {} has format {}, and this rdv-server reads only up to {}; it "
                                             "has been left as it is: use the newer rdv-server that wrote it",
                                             in_quotes(shown_as), version, state_format_version));
    }
}

SqliteFile::SqliteFile(const std::filesystem::path& path, std::string shown_as) : shown_as_(std::move(shown_as)) {
    check_header(path, shown_as_);
    sqlite3* opened = nullptr;
    const int status =
        ::sqlite3_open_v2(std::filesystem::absolute(path).c_str(), &opened, SQLITE_OPEN_READWRITE, "unix-none");
    database_.reset(opened);
    if (status != SQLITE_OK) {
        throw std::runtime_error(fmt::format("cannot open the state {}: {}", in_quotes(shown_as_), last_error()));
    }
    // A rollback journal, unlike a WAL, needs no shared memory and keeps the file itself whole. Keeping
    // the journal's space lets a full disk still take small changes.
    execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = 1048576;"
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON");
    if (const auto result = query_text("PRAGMA integrity_check(1)"); result != "ok") {
        throw damaged(shown_as_, printable(result));
    }
    if (query_text("PRAGMA user_version") == "0") {
        execute(fmt::format("BEGIN; PRAGMA application_id = {}; PRAGMA user_version = {};"
                            "CREATE TABLE records (key BLOB PRIMARY KEY, checksum INTEGER, value BLOB); COMMIT",
                            application_id, state_format_version));
    }
    put_ = prepare("INSERT OR REPLACE INTO records VALUES (?, ?, ?)");
    erase_ = prepare("DELETE FROM records WHERE key = ?");
}

std::string SqliteFile::last_error() const {
    const int cause = ::sqlite3_system_errno(database_.get());
    const bool has_cause = cause != 0 && ::sqlite3_errcode(database_.get()) != SQLITE_FULL;
    return ::sqlite3_errmsg(database_.get()) + (has_cause ? ": " + std::generic_category().message(cause) : "");
}

SqliteFile::Statement SqliteFile::prepare(const char* sql) {
    sqlite3_stmt* statement = nullptr;
    if (::sqlite3_prepare_v2(database_.get(), sql, -1, &statement, nullptr) != SQLITE_OK) {
        throw damaged(shown_as_, last_error());
    }
    return Statement(statement);
}

void SqliteFile::execute(const std::string& sql) {
    const int status = ::sqlite3_exec(database_.get(), sql.c_str(), nullptr, nullptr, nullptr);
    if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB) {
        throw damaged(shown_as_, last_error());
    }
    if (status != SQLITE_OK) {
        throw WriteFailed(fmt::format("cannot write the state {}: {}", in_quotes(shown_as_), last_error()));
    }
}

std::string SqliteFile::query_text(const char* sql) {
    const auto statement = prepare(sql);
    if (::sqlite3_step(statement.get()) != SQLITE_ROW) {
        throw damaged(shown_as_, last_error());
    }
    return column(statement.get(), 0);
}

void SqliteFile::run(sqlite3_stmt* statement) {
    const auto error = ::sqlite3_step(statement) == SQLITE_DONE ? "" : last_error();
    ::sqlite3_reset(statement);
    if (!error.empty()) {
        throw WriteFailed(fmt::format("cannot write the state {}: {}", in_quotes(shown_as_), error));
    }
}

Records SqliteFile::load() {
    Records records;
    const auto rows = prepare("SELECT key, checksum, value FROM records");
    int status = SQLITE_ROW;
    while ((status = ::sqlite3_step(rows.get())) == SQLITE_ROW) {
        const auto& [key, value] = *records.emplace(column(rows.get(), 0), column(rows.get(), 2)).first;
        if (::sqlite3_column_int64(rows.get(), 1) != checksum(key, value)) {
            throw damaged(shown_as_, "the checksum of " + in_quotes(key) + " is wrong");
        }
    }
    if (status != SQLITE_DONE) {
        throw damaged(shown_as_, last_error());
    }
    if (query_text("PRAGMA user_version") != std::to_string(state_format_version)) {
        write(migrate(records), fmt::format("PRAGMA user_version = {};", state_format_version));
        // Earlier formats left what they had erased in the file. On a full disk this fails, and changes nothing.
        ::sqlite3_exec(database_.get(), "VACUUM", nullptr, nullptr, nullptr);
    }
    return records;
}

void SqliteFile::wipe_journal() {
    if (!std::exchange(journal_has_content_, false)) {
        return;
    }
    const Descriptor journal(
        ::open(journal_of(::sqlite3_db_filename(database_.get(), "main")).c_str(), O_WRONLY | O_CLOEXEC));
    if (struct stat facts{}; journal && ::fstat(journal.get(), &facts) == 0) {
        write_all(journal.get(), std::string(static_cast<std::size_t>(facts.st_size), '\0'));
    }
}

void SqliteFile::commit(const Changes& changes) {
    write(changes, "");
}

void SqliteFile::write(const Changes& changes, const std::string& more_sql) {
    try {
        execute("BEGIN;" + more_sql);
        // Erasing first frees the room that the rest may need.
        for (const auto& [key, value] : changes) {
            if (!value) {
                bind(erase_.get(), 1, key);
                run(erase_.get());
            }
        }
        for (const auto& [key, value] : changes) {
            if (value) {
                bind(put_.get(), 1, key);
                ::sqlite3_bind_int64(put_.get(), 2, checksum(key, *value));
                bind(put_.get(), 3, *value);
                run(put_.get());
            }
        }
        execute("COMMIT");
        journal_has_content_ = true;
    } catch (const WriteFailed&) {
        // If the rollback fails too, the journal is needed to repair the file.
        journal_has_content_ = false;
        ::sqlite3_exec(database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
        throw;
    }
}

void SqliteFile::copy(const std::filesystem::path& from, const std::filesystem::path& to) {
    const auto read_both = [&] {
        return std::pair(read_file(from, SIZE_MAX), read_file(journal_of(from), SIZE_MAX).value_or(""));
    };
    // The previous server stops writing after its current commit, so two reads in a row soon agree.
    auto snapshot = read_both();
    for (auto again = read_both(); again != snapshot; again = read_both()) {
        snapshot = std::move(again);
    }
    const auto& [database, journal] = snapshot;
    if (!database) {
        throw Deposed(fmt::format("another server has taken over the state {}", in_quotes(from.string())));
    }
    replace_file(journal_of(to), journal);
    replace_file(to, *database);
}

void SqliteFile::remove(const std::filesystem::path& path) {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
    std::filesystem::remove(journal_of(path), ignored);
}

} // namespace rdv::store
