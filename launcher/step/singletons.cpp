#include "launcher/step/singletons.h"

#include <fmt/core.h>

#include "launcher/inspection/processes.h"
#include "launcher/inspection/stack_text.h"
#include "launcher/placement/apps.h"
#include "launcher/process/elf.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

/// The pauses between the looks double from this, and add up to about a minute.
constexpr std::chrono::milliseconds first_pause{250};
constexpr std::chrono::seconds last_pause{32};

constexpr auto remedy = "the MPI must speak PMIx or PMI, and no wrapper or container may clear the environment or "
                        "close descriptors. If the ranks are not meant to form one world, give --no-mpi";

/// A program may have MPI_Init and not call it, as for --version. So the call counts only where it could not have
/// reached rdv: in an MPI that has none of these names, without a rank's variables, or in a container.
bool is_usual_mpi(std::string_view library) {
    return library.starts_with("libmpi.") || library.starts_with("libmpich.");
}

/// What another launcher starts is a world of its own on purpose.
bool starts_own_worlds(const std::string& program) {
    return is_mpi_launcher(program) || program == "rdv";
}

MpiUse mpi_use_of(const App& app) {
    if (starts_own_worlds(program_of(app.words))) {
        return {};
    }
    const auto word = executed_word(app.words);
    const auto library = mpi_library_of({word}, app.variables, app.folder);
    const bool is_cut_off =
        std::ranges::find(app.words, "-i") < std::ranges::find(app.words, word) && app.words.front().ends_with("env");
    return {library, (is_cut_off || !is_usual_mpi(fs::path(library).filename().string())) &&
                         names_mpi_init(locate(word, app.variables, app.folder).value_or(""))};
}

MpiUse mpi_use_of(pid_t process) {
    MpiUse use;
    bool has_mpi4py = false;
    bool has_usual_mpi = false;
    for (const auto& mapping : parse_mappings(read_proc(process, "maps"))) {
        use.library = use.library.empty() && is_mpi_library(mapping.module) ? mapping.module : use.library;
        has_usual_mpi |= is_usual_mpi(mapping.module);
        has_mpi4py |= mapping.module.starts_with("MPI.");
    }
    const auto program = proc_path(process, "exe");
    std::error_code gone;
    const bool is_cut_off =
        !parse_variables(read_proc(process, "environ")).contains("PMI_FD") ||
        fs::read_symlink(proc_path(process, "ns/mnt"), gone) != fs::read_symlink("/proc/self/ns/mnt", gone);
    // A process that exits meanwhile seems to be cut off, so its file is read last.
    use.calls_init =
        (is_cut_off || !has_usual_mpi) && (has_mpi4py ? fs::exists(program, gone) : names_mpi_init(program));
    return use;
}

MpiUse mpi_use_below(pid_t rank) {
    const ProcessTree tree;
    MpiUse use;
    for (std::vector<pid_t> left{rank}; !left.empty() && !use.calls_init;) {
        const auto process = left.back();
        left.pop_back();
        if (!starts_own_worlds(program_of(process))) {
            const auto own = mpi_use_of(process);
            use = own.calls_init || use.library.empty() ? own : use;
            std::ranges::copy(tree.children_of(process), std::back_inserter(left));
        }
    }
    return use;
}

} // namespace

SingletonWatch::SingletonWatch(EventLoop& loop, const Ranks& ranks, App app, Tell warn)
    : ranks_(ranks), app_(std::move(app)), warn_(std::move(warn)), timer_(loop), worker_(loop) {
    look_after(first_pause);
}

bool SingletonWatch::has_nothing_to_find() const {
    return ranks_.state().has_used_mpi() || ranks_.state().is_ending();
}

void SingletonWatch::look_after(std::chrono::milliseconds delay) {
    timer_.start(delay, [this, delay] {
        if (has_nothing_to_find()) {
            return;
        }
        if (const pid_t rank = ranks_.state().pid_of(0); rank != 0 && !ranks_.state().has_exited(0)) {
            // Where /proc does not show the ranks, the command line has to do.
            worker_.run(
                [rank] {
                    try {
                        return mpi_use_below(rank);
                    } catch (const std::runtime_error&) {
                        return MpiUse{};
                    }
                },
                [this](std::future<MpiUse> use) { note(use.get()); });
        }
        // A program may take long to come to MPI_Init, so it is not failed while it runs.
        delay < last_pause ? look_after(2 * delay) : look_at_command([this] { warn(); });
    });
}

void SingletonWatch::look_at_command(const Action& then) {
    worker_.run([app = app_] { return mpi_use_of(app); },
                [this, then](std::future<MpiUse> use) {
                    note(use.get());
                    then();
                });
}

void SingletonWatch::note(const MpiUse& use) {
    found_.calls_init |= use.calls_init;
    found_.library = found_.library.empty() ? use.library : found_.library;
}

void SingletonWatch::warn() {
    if (warn_ && !has_nothing_to_find() && (found_.calls_init || !found_.library.empty())) {
        const auto library = fs::path(found_.library).filename().string();
        std::exchange(warn_, {})(fmt::format("the program {}, but no rank on {} has reached rdv. If the ranks have "
                                             "called MPI_Init, each is a world of one: {}",
                                             library.empty() ? "uses MPI" : "links " + in_quotes(library), host_name(),
                                             remedy));
    }
}

void SingletonWatch::judge(std::function<void(std::optional<std::string>)> done) {
    timer_.cancel();
    if (has_nothing_to_find()) {
        done(std::nullopt);
        return;
    }
    look_at_command([this, done = std::move(done)] {
        if (found_.calls_init) {
            done(fmt::format("the program has MPI_Init, but no rank has reached rdv; {}", remedy));
        } else {
            warn();
            done(std::nullopt);
        }
    });
}

} // namespace rdv::launch
