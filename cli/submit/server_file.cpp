#include "cli/submit/server_file.h"

#include <fmt/core.h>

#include "support/shell_words.h"
#include "support/text.h"

namespace rdv::submit {
namespace {

namespace fs = std::filesystem;

fs::path own_file(const std::optional<Uri>& literal) {
    auto path = cli::default_uri_file();
    if (!path) {
        throw std::runtime_error("HOME is not set; set it, or name a URI file that the jobs can read with --uri");
    }
    return literal ? path->replace_filename(literal->identity + ".uri") : *path;
}

} // namespace

ServerFile::ServerFile(const cli::ServerOptions& server)
    : source_(server.has_uri() ? parse_uri_source(server.named_uri()) : UriSource{}),
      is_ours_(source_.literal || !server.has_uri()),
      path_(is_ours_ ? own_file(source_.literal) : fs::absolute(source_.path)) {}

bool ServerFile::may_autostart() const {
    return !source_.literal && !Autostart::is_forbidden();
}

void ServerFile::arrange() const {
    if (is_ours_ && fs::create_directory(path_.parent_path())) {
        fs::permissions(path_.parent_path(), fs::perms::owner_all);
    }
    if (source_.literal) {
        replace_file(path_, source_.literal->text() + "\n");
    } else if (may_autostart() && (!fs::exists(path_) || Autostart::is_enabled())) {
        start_server(path_, Autostart::Purpose::submission);
    } else {
        revive();
    }
}

void ServerFile::revive() const {
    if (!source_.literal && Autostart::may_revive(path_)) {
        start_server(path_, Autostart::Purpose::revival);
    }
}

bool ServerFile::lets_jobs_autostart(const v1::Reply& status) const {
    if (status.error().code() == v1::Error::TIMED_OUT && may_autostart()) {
        throw std::runtime_error(fmt::format("{}; rdv did not start that server, so it starts none in its place: start "
                                             "it again, or remove {} to have a new one",
                                             status.error().message(), in_quotes(path())));
    }
    return cli::expect_success(status).status().autostarted() ? may_autostart()
                                                              : may_autostart() && Autostart::is_enabled();
}

void ServerRevival::try_for(Driver& driver) {
    const auto now = std::chrono::steady_clock::now();
    const auto& view = driver.supervisor().view();
    if (!view.recipe.autostart() || now < next_try_) {
        return;
    }
    const auto away = driver.server_away_for();
    next_try_ = now + std::clamp(away / 2, delay::shortest_listing_pause, delay::longest_listing_pause);
    // A running job starts the server on a host that the other jobs can reach, unless it cannot write the files.
    const auto jobs =
        away < delay::jobs_start_server ? driver.commands().count(view.submission, view.now_ms) : std::nullopt;
    if (!jobs || jobs->running.empty()) {
        start_server(view.recipe.uri_file(), Autostart::Purpose::revival);
    }
}

void start_server(const std::string& uri_file, Autostart::Purpose purpose) {
    const auto plan = Autostart::plan_for(uri_file, purpose);
    if (const auto result = run_subprocess(plan);
        !result.succeeded() && result.status != Autostart::not_revivable_status) {
        throw std::runtime_error("cannot start a server: " + describe_failure(shell_words(plan.words), result));
    }
}

} // namespace rdv::submit
