#include "launcher/files/collect_writer.h"

#include <algorithm>

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view key_of_drafts = "drafts";

fs::path backup_of(const fs::path& path, unsigned number) {
    return fmt::format("{}.~{}~", path.string(), number);
}

fs::path unused_backup_of(const fs::path& path) {
    unsigned number = 1;
    while (facts_of(backup_of(path, number))) {
        ++number;
    }
    return backup_of(path, number);
}

bool is_among_backups(const fs::path& file, const fs::path& path) {
    for (unsigned number = 1; facts_of(backup_of(path, number)); ++number) {
        if (have_same_content(file, backup_of(path, number))) {
            return true;
        }
    }
    return false;
}

fs::path partial_of(const fs::path& path, const std::string& host) {
    return fmt::format("{}.partial-{}", path.string(), host);
}

} // namespace

CollectWriter::CollectWriter(std::vector<Selection> selections, Marks& marks, StartTimes started, bool has_run_ranks)
    : selections_(std::move(selections)), marks_(marks), started_(started), has_run_ranks_(has_run_ranks) {}

/// A result may have an old time of modification, as after `mv` or `cp -p`. Its time of change tells then, unless it
/// has hard links, each of which moves that time too.
CollectWriter::Age CollectWriter::age_of(std::int64_t modified_ns, std::int64_t changed_ns, bool has_links,
                                         const StartTimes& started) {
    const auto written_ns = std::min(modified_ns, changed_ns);
    if ((has_links ? written_ns : changed_ns) >= started.step_ns) {
        return Age::in_this_step;
    }
    return written_ns >= started.first_ns ? Age::in_an_earlier_step : Age::before_the_job;
}

void CollectWriter::write(std::uint32_t source, const wire::FileChunk& chunk) {
    auto& sender = sources_[source];
    sender.host = chunk.host();
    sender.started = {chunk.step_started_ns(), chunk.first_started_ns()};
    sender.is_partial = chunk.is_partial();
    const auto attempt = [&](const auto& work) {
        try {
            work();
        } catch (const std::runtime_error& error) {
            sender.draft.reset();
            errors_.add(fmt::format("on {}, {}", host_name(), error.what()));
        }
    };
    for (const auto& folder : chunk.folders()) {
        attempt([&] { add_folder(sender, folder); });
    }
    for (const auto& piece : chunk.pieces()) {
        attempt([&] { add_piece(sender, source, piece); });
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
    const auto parent_of = [&](const Folder& folder) {
        return folder.message.has_parent() ? &source.folders.at(folder.message.parent()) : nullptr;
    };
    std::vector<Folder*> missing;
    for (auto* folder = &source.folders.at(index); folder != nullptr && !folder->is_made; folder = parent_of(*folder)) {
        missing.push_back(folder);
    }
    for (; !missing.empty(); missing.pop_back()) {
        // The pattern itself names the folders down to the first that is selected, so those may be links.
        const auto* parent = parent_of(*missing.back());
        maker_.make(missing.back()->path, missing.back()->message,
                    parent == nullptr || !parent->message.selected() ? Links::follow : Links::keep);
        missing.back()->is_made = true;
    }
}

void CollectWriter::add_piece(Source& source, std::uint32_t number, const wire::FilePiece& piece) {
    if (piece.kind() == wire::FilePiece::UNREADABLE || piece.kind() == wire::FilePiece::CHANGING) {
        source.draft.reset();
        // The step's own ranks are gone, so a file that changes belongs to a step that runs beside it.
        auto& tally = piece.kind() == wire::FilePiece::CHANGING && !has_run_ranks_ ? changing_ : errors_;
        tally.add(fmt::format("on {}, {}", source.host, piece.data()));
        return;
    }
    if (piece.first()) {
        source.draft.reset();
        make(source, piece.folder());
        const auto& folder = source.folders.at(piece.folder()).path;
        const auto target = entry_in(folder, piece.name());
        const auto can_hold_drafts = [&] { return marks_.claim(folder, key_of_drafts) != Marks::Claim::impossible; };
        require_written(can_hold_drafts() || (maker_.open_up(folder) && can_hold_drafts()), target);
        source.draft.emplace(marks_.path_of(folder, key_of_drafts) / std::to_string(number), target,
                             source.linked_files);
    }
    summary_.bytes += piece.data().size();
    if (source.draft && source.draft->add(piece)) {
        const auto modified_ns = in_nanoseconds(time_of(piece.modified()));
        place(*source.draft, source,
              {source.host, age_of(modified_ns, piece.changed_ns(), piece.link_number() != 0, source.started),
               modified_ns});
        source.draft.reset();
        ++summary_.files;
    }
}

void CollectWriter::place(const Draft& draft, const Source& source, const Version& incoming) {
    const auto& target = draft.place();
    const auto facts = facts_of(target);
    if (!facts) {
        draft.move_to(target);
        versions_[target] = incoming;
        return;
    }
    const Version own{host_name(), age_of(facts->modified_ns(), facts->changed_ns, facts->names > 1, started_),
                      facts->modified_ns(), true};
    auto& present = versions_.try_emplace(target, own).first->second;
    const auto is_fresh = [](const Version& version) { return version.age == Age::in_this_step; };
    const auto partial = partial_of(target, incoming.host);
    if (have_same_content(draft.path(), target)) {
        present = incoming.age > present.age ? incoming : present;
    } else if (S_ISDIR(facts->mode) || (!source.is_partial && is_fresh(incoming) && is_fresh(present) &&
                                        (has_run_ranks_ || !present.was_here))) {
        set_aside(draft, incoming, present, conflicts_);
    } else if (incoming.age == Age::before_the_job &&
               (present.age != Age::before_the_job || present.modified_ns >= source.started.first_ns)) {
        outdated_.add(fmt::format("{} on {} is from before this run, so the one from {} was taken",
                                  in_quotes(target.string()), incoming.host, present.host));
    } else if (source.is_partial) {
        draft.move_to(partial);
        partial_.add(fmt::format("{} from {} may be unfinished, so it is kept as {}", in_quotes(target.string()),
                                 incoming.host, in_quotes(partial.string())));
    } else if (std::pair(is_fresh(incoming), incoming.modified_ns) <=
               std::pair(is_fresh(present), present.modified_ns)) {
        set_aside(draft, incoming, present, older_);
    } else {
        const bool was_partial = have_same_content(draft.path(), partial);
        const bool is_rewritten =
            !was_partial || facts_of(partial).value_or(FileFacts{}).modified_ns() != incoming.modified_ns;
        // An attempt that succeeds vouches for what the earlier ones have left. A step does not for other steps.
        if (has_run_ranks_ || is_rewritten) {
            replace(draft, incoming, present);
            if (was_partial) {
                fs::remove(partial);
            }
        }
    }
}

void CollectWriter::replace(const Draft& draft, const Version& incoming, Version& present) {
    const auto& target = draft.place();
    // Each attempt may bring a new checkpoint, and only the one before it is kept.
    const bool is_of_earlier_attempt = present.was_here && present.age == Age::in_an_earlier_step;
    const auto backup = is_of_earlier_attempt ? fs::path(target.string() + ".~previous~") : unused_backup_of(target);
    fs::rename(target, backup);
    draft.move_to(target);
    present = incoming;
    replaced_.add(fmt::format("{} from {} has replaced an older file, which is kept as {}", in_quotes(target.string()),
                              incoming.host, in_quotes(backup.string())));
}

void CollectWriter::set_aside(const Draft& draft, const Version& incoming, const Version& present, Tally& tally) {
    const auto& target = draft.place();
    fs::path aside = fmt::format("{}.from-{}", target.string(), incoming.host);
    const bool is_known = have_same_content(draft.path(), aside) || is_among_backups(draft.path(), aside) ||
                          is_among_backups(draft.path(), target);
    if (is_known && &tally == &older_) {
        return;
    }
    aside = facts_of(aside) ? unused_backup_of(aside) : aside;
    draft.move_to(aside);
    tally.add(fmt::format("{} and {} have different files named {}; the second is kept as {}", present.host,
                          incoming.host, in_quotes(target.string()), in_quotes(aside.string())));
}

CollectWriter::Summary CollectWriter::finish() {
    sources_.clear();
    marks_.remove_all();
    maker_.close_all();
    for (const auto* tally : {&replaced_, &outdated_, &partial_, &older_, &changing_}) {
        if (tally->count != 0) {
            summary_.notes.push_back(tally->text());
        }
    }
    for (const auto* tally : {&errors_, &conflicts_}) {
        if (tally->count != 0) {
            summary_.problem += (summary_.problem.empty() ? "" : "; and ") + tally->text();
        }
    }
    return summary_;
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
