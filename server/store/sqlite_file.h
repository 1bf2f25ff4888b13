// Records in one SQLite file. It takes no locks, because they cannot be trusted on NFS: whoever opens
// the file must already be its only user.
#pragma once

#include <filesystem>
#include <memory>

#include "server/store/store.h"

struct sqlite3;
struct sqlite3_stmt;

namespace rdv::store {

class SqliteFile {
public:
    /// Throws std::runtime_error, and changes nothing, unless the file is empty or an intact state in a format that
    /// this version reads. `shown_as` is the path for messages.
    SqliteFile(const std::filesystem::path& path, std::string shown_as);

    /// The part of those checks that only reads, and so is safe while another server writes.
    static void check_header(const std::filesystem::path& path, const std::string& shown_as);
    /// Copies a file that its last user may still be committing to, as a crash would have left it.
    static void copy(const std::filesystem::path& from, const std::filesystem::path& to);
    static void remove(const std::filesystem::path& path);
    [[nodiscard]] static std::runtime_error damaged(const std::string& shown_as, const std::string& how);

    /// Migrates a state of an older format first.
    [[nodiscard]] Records load();
    void commit(const Changes& changes);
    /// After a commit the journal still holds the former records, among them the environments of steps that have
    /// ended. This overwrites it, and keeps its space.
    void wipe_journal();

private:
    struct Close {
        void operator()(sqlite3* database) const;
        void operator()(sqlite3_stmt* statement) const;
    };
    using Statement = std::unique_ptr<sqlite3_stmt, Close>;

    [[nodiscard]] Statement prepare(const char* sql);
    /// In one transaction.
    void write(const Changes& changes, const std::string& more_sql);
    void execute(const std::string& sql);
    [[nodiscard]] std::string query_text(const char* sql);
    void run(sqlite3_stmt* statement);
    [[nodiscard]] std::string last_error() const;

    std::string shown_as_;
    std::unique_ptr<sqlite3, Close> database_;
    Statement put_;
    Statement erase_;
    bool journal_has_content_ = true;
};

} // namespace rdv::store
