#include "server/store/file_store.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "batch/job.h"
#include "host/boot_id.h"
#include "server/store/sqlite_file.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::store {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::int64_t kept_claims = 32;
constexpr std::size_t answer_bytes = 16;
/// A server that has claimed a generation and announces nothing for this long is taken for dead.
constexpr auto longest_start = 10s;
/// A server checks for a ping once a second.
constexpr auto ping_timeout = 3s;

/// A claim has one "key value" a line. Its server appends "afresh" if it found no state, "uri" when it serves,
/// "deposed" when it finds a successor, and "ended" when it ends.
struct Claim {
    std::map<std::string, std::string> lines;

    [[nodiscard]] std::string get(const std::string& key) const { return lines.contains(key) ? lines.at(key) : ""; }
    [[nodiscard]] bool has_ended() const { return lines.empty() || lines.contains("ended"); }
    [[nodiscard]] std::string server() const {
        return lines.empty() ? "another rdv-server" : server_name(get("host"), parse_integer(get("pid")).value_or(0));
    }
};

/// File locks cannot be trusted across hosts. On this host, the lock is held exactly as long as its server lives.
Descriptor lock_unless_held(const fs::path& path) {
    Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!file) {
        throw_errno("cannot open the state " + in_quotes(path.string()));
    }
    if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        file.reset();
    }
    return file;
}

class FileStore : public Store {
public:
    explicit FileStore(const FileStoreOptions& options)
        : path_(fs::absolute(options.path)), shown_as_(options.path.string()), folder_(path_.string() + ".servers") {}

    ~FileStore() override {
        wipe_erased();
        file_.reset();
        lock_.reset();
        append_to_claim("ended 1");
    }

    void open(const FileStoreOptions& options) {
        SqliteFile::check_header(path_, shown_as_);
        if (::mkdir(folder_.c_str(), 0700) != 0 && errno != EEXIST) {
            throw_errno("cannot keep the state in " + in_quotes(shown_as_));
        }
        const auto claims = numbered("");
        const std::int64_t last = claims.empty() ? 0 : *claims.rbegin();
        const auto predecessor = await_announcement(last);
        const auto uri = predecessor.get("uri");
        if (options.revives && !may_revive(*options.revives, claims)) {
            throw NotRevivable();
        }
        if (!predecessor.has_ended() && !uri.empty() && options.answers(uri)) {
            throw in_use(last, "");
        }
        const auto source = current_file();
        const bool is_held = !source.empty() && !lock_unless_held(source);
        if (is_held && !options.autostarted) {
            throw in_use(last, ", which lives but does not answer");
        }
        if (options.autostarted && !predecessor.has_ended() && !uri.empty() && !options.has_gone(uri) &&
            answers_ping(last, options.revives ? revival_ping_path(last) : ping_path(last))) {
            throw in_use(last, ", which other hosts can reach");
        }
        if (!source.empty() && fs::is_empty(source) && has_been_served(claims)) {
            throw SqliteFile::damaged(shown_as_, "it is empty, though a server has used it");
        }
        claim(last + 1, options.autostarted);
        if (source.empty()) {
            append_to_claim("afresh 1");
        }
        if (options.on_claimed) {
            options.on_claimed(earlier_servers(claims));
        }

        const bool all_are_dead = !is_held && std::ranges::all_of(claims, [&](std::int64_t number) {
            const auto earlier = read_claim(number);
            const bool was_here = earlier.get("host") == host_name() && earlier.get("boot") == boot_id();
            return number < number_of(source) || earlier.has_ended() || was_here;
        });
        if (all_are_dead) {
            adopt(source.empty() ? path_ : source);
        } else {
            take_copy(current_file());
        }
        tidy();
    }

    Records load() override { return file_->load(); }

    void commit(const Changes& changes) override {
        check_ownership();
        file_->commit(changes);
        // Check again. A successor makes its claim before it copies the file, so if there is no claim now, any later
        // copy holds this batch.
        check_ownership();
    }

    void check_ownership() override {
        refresh_folder_of(claim_path(generation_));
        if (::access(claim_path(generation_ + 1).c_str(), F_OK) == 0) {
            append_to_claim("deposed 1");
            throw Deposed(fmt::format("{} has taken over the state {}", read_claim(generation_ + 1).server(),
                                      in_quotes(shown_as_)));
        }
        if (::access(claim_path(generation_).c_str(), F_OK) != 0 && errno == ENOENT) {
            throw Deposed(fmt::format("{} has been removed", in_quotes(folder_.string())));
        }
        if ((refuses_revival_ && ::unlink(revival_ping_path(generation_).c_str()) == 0) ||
            (refuses_takeover_ && ::unlink(ping_path(generation_).c_str()) == 0)) {
            const Descriptor answer(::open(answer_path(generation_).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
            write_all(answer.get(), to_hex(random_bytes(answer_bytes / 2)));
        }
    }

    void wipe_erased() final {
        if (file_) {
            file_->wipe_journal();
        }
    }

    void set_refuses_takeover(bool refuses) override { refuses_takeover_ = refuses; }
    void set_refuses_revival(bool refuses) override { refuses_revival_ = refuses; }

    void announce(const std::string& uri) override { append_to_claim("uri " + uri); }

    void retire() override {
        check_ownership();
        file_.reset();
        lock_.reset();
        claim_.reset();
        SqliteFile::remove(path_);
        std::error_code ignored;
        fs::remove_all(folder_, ignored);
    }

private:
    [[nodiscard]] fs::path claim_path(std::int64_t number) const { return folder_ / std::to_string(number); }
    [[nodiscard]] fs::path copy_path(std::int64_t number) const { return folder_ / fmt::format("{}.db", number); }
    [[nodiscard]] fs::path ping_path(std::int64_t number) const { return folder_ / fmt::format("{}.knock", number); }
    [[nodiscard]] fs::path revival_ping_path(std::int64_t number) const {
        return folder_ / fmt::format("{}.revive", number);
    }
    [[nodiscard]] fs::path answer_path(std::int64_t number) const { return folder_ / fmt::format("{}.answer", number); }

    [[nodiscard]] bool may_revive(const std::string& uri, const std::set<std::int64_t>& claims) const {
        for (auto number = claims.rbegin(); number != claims.rend(); ++number) {
            if (const auto claim = read_claim(*number); !claim.get("uri").empty()) {
                // The claims of format 1 do not say how their server was started.
                return claim.get("uri") == uri && claim.get("autostarted") != "0";
            }
        }
        return false;
    }

    [[nodiscard]] bool answers_ping(std::int64_t number, const fs::path& ping) const {
        const auto answer = [&] {
            refresh_folder_of(answer_path(number));
            return read_file(answer_path(number), answer_bytes);
        };
        const auto before = answer();
        static_cast<void>(create_file(ping, ""));
        const auto deadline = std::chrono::steady_clock::now() + ping_timeout;
        while (answer() == before && std::chrono::steady_clock::now() < deadline) {
            std::this_thread::sleep_for(200ms);
        }
        return answer() != before;
    }

    /// The generation that made this copy; 0 for the original.
    [[nodiscard]] static std::int64_t number_of(const fs::path& file) {
        return file.parent_path().extension() == ".servers" ? parse_integer(file.stem().string()).value_or(0) : 0;
    }

    [[nodiscard]] std::set<std::int64_t> numbered(const std::string& extension) const {
        std::set<std::int64_t> numbers;
        for (const auto& entry : fs::directory_iterator(folder_)) {
            const auto number = parse_integer(entry.path().stem().string());
            if (number && entry.path().extension() == extension) {
                numbers.insert(*number);
            }
        }
        return numbers;
    }

    [[nodiscard]] Claim read_claim(std::int64_t number) const {
        Claim claim;
        const auto text = read_file(claim_path(number), 65536).value_or("");
        const auto whole_lines = std::string_view(text).substr(0, text.rfind('\n') + 1);
        for (const auto line : split(whole_lines, '\n')) {
            if (const auto space = line.find(' '); space != std::string_view::npos) {
                claim.lines[std::string(line.substr(0, space))] = line.substr(space + 1);
            }
        }
        return claim;
    }

    [[nodiscard]] std::vector<EarlierServer> earlier_servers(const std::set<std::int64_t>& claims) const {
        // Compare file times only. They all come from the file server's clock, which may differ from the hosts' clocks.
        std::error_code ignored;
        const auto now = fs::last_write_time(claim_path(generation_), ignored);
        std::vector<EarlierServer> servers;
        for (const auto number : claims) {
            const auto claim = read_claim(number);
            if (claim.get("uri").empty()) {
                continue;
            }
            servers.push_back(
                {claim.get("host"), claim.get("uri"), claim.get("autostarted") == "1", claim.get("job"), {}});
            if (claim.lines.contains("deposed")) {
                servers.back().deposed_ago = std::chrono::duration_cast<std::chrono::seconds>(
                    now - fs::last_write_time(claim_path(number), ignored));
            }
        }
        return servers;
    }

    /// True if a server has served since the state was last created. Until then an empty file is not a sign of damage.
    [[nodiscard]] bool has_been_served(const std::set<std::int64_t>& claims) const {
        for (auto number = claims.rbegin(); number != claims.rend(); ++number) {
            const auto lines = read_claim(*number).lines;
            if (lines.contains("uri") || lines.contains("afresh")) {
                return lines.contains("uri");
            }
        }
        return false;
    }

    [[nodiscard]] Claim await_announcement(std::int64_t number) const {
        const auto deadline = std::chrono::steady_clock::now() + longest_start;
        auto claim = read_claim(number);
        while (!claim.has_ended() && claim.get("uri").empty() && std::chrono::steady_clock::now() < deadline) {
            std::this_thread::sleep_for(50ms);
            claim = read_claim(number);
        }
        return claim;
    }

    [[nodiscard]] InUse in_use(std::int64_t number, const std::string& remark) const {
        return InUse(fmt::format("the state {} is in use by {}{}; stop that server, or give this one another --state",
                                 in_quotes(shown_as_), read_claim(number).server(), remark));
    }

    /// Empty if there is no state yet.
    [[nodiscard]] fs::path current_file() const {
        refresh_folder_of(path_);
        if (fs::exists(path_)) {
            return fs::canonical(path_);
        }
        // A deposed server may have pointed the link at a copy that has since been removed. Use the newest copy then.
        const auto copies = numbered(".db");
        return fs::is_symlink(path_) && !copies.empty() ? copy_path(*copies.rbegin()) : fs::path();
    }

    void claim(std::int64_t number, bool autostarted) {
        if (!create_file(claim_path(number),
                         fmt::format("host {}\npid {}\nboot {}\nautostarted {:d}\njob {}\n", host_name(), ::getpid(),
                                     boot_id(), autostarted, printable(identify_job_without_index().scheduler_job)))) {
            throw in_use(number, "");
        }
        generation_ = number;
        claim_.reset(::open(claim_path(number).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    }

    void append_to_claim(const std::string& line) const {
        if (claim_) {
            write_all(claim_.get(), line + "\n");
            ::fsync(claim_.get());
        }
    }

    void adopt(const fs::path& file) {
        lock_ = lock_unless_held(file);
        if (!lock_) {
            throw in_use(generation_ - 1, "");
        }
        file_ = std::make_unique<SqliteFile>(file, shown_as_);
        // The file is about to hold the secret, so restrict its mode even if the user created it.
        ::fchmod(lock_.get(), 0600);
        sync_folder_of(file);
        file_path_ = file;
    }

    void take_copy(const fs::path& source) {
        const auto own = copy_path(generation_);
        try {
            if (!source.empty()) {
                SqliteFile::copy(source, own);
            }
            adopt(own);
            static_cast<void>(file_->load());
            check_ownership();
        } catch (...) {
            SqliteFile::remove(own);
            throw;
        }
    }

    /// Points the state's path at the file in use, and removes what earlier servers have left.
    void tidy() const {
        std::error_code ignored;
        if (!fs::equivalent(path_, file_path_, ignored)) {
            const auto link = folder_ / fmt::format("{}.link", generation_);
            fs::create_symlink(folder_.filename() / file_path_.filename(), link);
            fs::rename(link, path_);
            sync_folder_of(path_);
            fs::remove(path_.string() + "-journal", ignored);
        }
        for (const auto number : numbered(".db")) {
            if (number < generation_ && number != number_of(file_path_)) {
                SqliteFile::remove(copy_path(number));
            }
        }
        for (const auto number : numbered("")) {
            if (number < generation_) {
                fs::remove(ping_path(number), ignored);
                fs::remove(revival_ping_path(number), ignored);
                fs::remove(answer_path(number), ignored);
            }
            if (number <= generation_ - kept_claims) {
                fs::remove(claim_path(number), ignored);
            }
        }
    }

    fs::path path_;
    std::string shown_as_;
    fs::path folder_;
    std::int64_t generation_ = 0;
    Descriptor claim_;
    Descriptor lock_;
    fs::path file_path_;
    std::atomic<bool> refuses_takeover_ = false;
    std::atomic<bool> refuses_revival_ = false;
    std::unique_ptr<SqliteFile> file_;
};

} // namespace

std::string server_name(std::string_view host, std::int64_t pid) {
    return fmt::format("the rdv-server on {} (pid {})", printable(host), pid);
}

std::unique_ptr<Store> open_file_store(const FileStoreOptions& options) {
    auto store = std::make_unique<FileStore>(options);
    store->open(options);
    return store;
}

} // namespace rdv::store
