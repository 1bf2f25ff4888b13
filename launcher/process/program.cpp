#include "launcher/process/program.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <span>

#include <fmt/core.h>
#include <unistd.h>

#include "launcher/inspection/stack_text.h"
#include "launcher/process/elf.h"
#include "status/failure.h"
#include "support/subprocess.h"
#include "support/system.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

/// The kernel gives up on a longer chain of interpreters.
constexpr int deepest_interpreter = 4;

struct ExecError {
    std::string what;
    int status;
};

bool is_runnable(const std::string& path) {
    std::error_code ignored;
    return fs::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

/// The loader's output when it only maps the program's libraries and does not run it. Throws std::system_error.
std::string list_shared_libraries(const std::string& loader, const std::string& program, const Variables& variables) {
    return run_subprocess(
               {.words = {loader, "--list", program}, .variables = assignments(variables), .merges_streams = true})
        .output;
}

std::optional<ExecError> loader_error_of(const std::string& loader, const std::string& path,
                                         const Variables& variables) {
    const std::string program = fs::canonical(path);
    std::string output;
    try {
        output = list_shared_libraries(loader, program, variables);
    } catch (const std::system_error& error) {
        return ExecError{fmt::format("its loader {}: {}", in_quotes(loader), error.code().message()),
                         status_if_missing};
    }
    for (const auto line : split(output, '\n')) {
        const auto holds = [&](std::string_view text) { return line.find(text) != std::string_view::npos; };
        if (holds("rror while loading") || holds("rror loading") || (holds("' not found") && !holds("weak version"))) {
            const auto cause = line.starts_with(program + ": ") ? line.substr(program.size() + 2) : line;
            return ExecError{printable(cause) + "; check LD_LIBRARY_PATH", status_if_missing};
        }
    }
    return std::nullopt;
}

std::optional<ExecError> exec_error_of(const std::string& path, const Variables& variables, int depth);

/// `line` is what follows "#!".
// NOLINTNEXTLINE(misc-no-recursion): an interpreter is a program too, and `depth` is bounded
std::optional<ExecError> interpreter_error_of(std::string_view line, const Variables& variables, int depth) {
    line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t")));
    std::string interpreter(line.substr(0, line.find_first_of(" \t")));
    auto argument = line.substr(interpreter.size());
    argument.remove_prefix(std::min(argument.size(), argument.find_first_not_of(" \t")));
    if (interpreter.empty()) {
        return std::nullopt;
    }
    if (interpreter.ends_with("/env") && !argument.empty() && !argument.starts_with('-') &&
        argument.find_first_of(" \t=") == std::string_view::npos) {
        const auto found = locate(std::string(argument), variables);
        if (!found) {
            return ExecError{fmt::format("its interpreter {} is not on PATH", in_quotes(argument)), status_if_missing};
        }
        interpreter = *found;
    }
    auto exec_error = exec_error_of(interpreter, variables, depth + 1);
    if (exec_error) {
        exec_error->what = fmt::format("its interpreter {}: {}", in_quotes(interpreter), exec_error->what);
    }
    return exec_error;
}

// NOLINTNEXTLINE(misc-no-recursion): see above
std::optional<ExecError> exec_error_of(const std::string& path, const Variables& variables, int depth) {
    if (::access(path.c_str(), F_OK) != 0) {
        return ExecError{std::strerror(errno), status_if_missing};
    }
    if (!is_runnable(path)) {
        return ExecError{"it is not an executable file", status_if_unusable};
    }
    if (depth > deepest_interpreter || ::access(path.c_str(), R_OK) != 0) {
        return std::nullopt;
    }
    const auto head = read_file(path, 4096).value_or("");
    if (head.starts_with("\xef\xbb\xbf#!")) {
        return ExecError{"a byte order mark hides its #! line; save it without one, as dos2unix does",
                         status_if_unusable};
    }
    if (head.starts_with("#!") && head.substr(0, head.find('\n')).ends_with('\r')) {
        return ExecError{"its lines end with CRLF; save it with LF, as dos2unix does", status_if_missing};
    }
    if (head.starts_with("#!")) {
        return interpreter_error_of(std::string_view(head).substr(0, head.find('\n')).substr(2), variables, depth);
    }
    const auto loader = loader_of(path);
    return loader ? loader_error_of(*loader, path, variables) : std::nullopt;
}

bool lies_in(const fs::path& path, const fs::path& root) {
    const auto relative =
        fs::absolute(path).lexically_normal().lexically_relative(fs::absolute(root).lexically_normal());
    return !relative.empty() && *relative.begin() != "..";
}

} // namespace

CannotStart::CannotStart(v1::Failure failure)
    : std::runtime_error(describe(failure)), failure_(std::make_shared<v1::Failure>(std::move(failure))) {}

std::string program_label(const std::string& name) {
    return printable(utf8_prefix(fs::path(name).filename().string(), 256));
}

std::optional<std::string> locate(const std::string& name, const Variables& variables, const fs::path& base) {
    if (name.find('/') != std::string::npos) {
        return base / name;
    }
    const auto path = variables.find("PATH");
    const std::string folders = path == variables.end() ? "/usr/bin:/bin" : path->second;
    for (const auto folder : split(folders, ':')) {
        if (std::string candidate = base / (folder.empty() ? "." : folder) / name; is_runnable(candidate)) {
            return candidate;
        }
    }
    return std::nullopt;
}

std::string find_program(const std::string& name, const Variables& variables, const fs::path& folder) {
    const auto path = locate(name, variables, folder);
    const auto hint = is_runnable(folder / name) ? "; for the one in this folder, write ./" + printable(name) : "";
    auto exec_error =
        path ? exec_error_of(*path, variables, 0) : ExecError{"it is not on PATH" + hint, status_if_missing};
    if (std::error_code ignored; !folder.empty() && !fs::is_directory(folder, ignored)) {
        exec_error = {fmt::format("its working folder {} is not there; without shared files, use --stage or -wdir",
                                  in_quotes(folder.string())),
                      status_if_missing};
    }
    if (exec_error) {
        v1::Failure failure;
        failure.set_kind(v1::Failure::CANNOT_START);
        failure.set_host(host_name());
        failure.set_program(printable(utf8_prefix(name, 1024)));
        failure.set_detail(printable(exec_error->what));
        failure.set_status(exec_error->status);
        throw CannotStart(std::move(failure));
    }
    return path.value_or(name);
}

void check_program_early(const Options& options, const Variables& variables) {
    const auto& name = options.command.front();
    const auto staged = [&](const fs::path& path) {
        return std::ranges::any_of(options.step.stage(), [&](const auto& root) { return lies_in(path, root); });
    };
    if (name.find('/') != std::string::npos && staged(name)) {
        return;
    }
    try {
        static_cast<void>(find_program(name, variables));
    } catch (const CannotStart& error) {
        const bool searched = name.find('/') == std::string::npos;
        const bool may_be_found = !matching({{"PATH", ""}, {"LD_LIBRARY_PATH", ""}},
                                            {options.step.exports().begin(), options.step.exports().end()})
                                       .empty();
        if (!(searched || fs::exists(name)) || (options.step.stage().empty() && !may_be_found)) {
            throw;
        }
        tell_user(fmt::format("{}; going on, since the first job may provide what is missing", error.what()));
    }
}

std::string mpi_library_of(const std::vector<std::string>& words, const Variables& variables, const fs::path& folder) {
    // Look only at the first words. A wrapper puts few before the program, whose own arguments may be thousands.
    constexpr std::size_t most_words = 16;
    for (const auto& word : std::span(words).first(std::min(words.size(), most_words))) {
        try {
            const auto path = locate(word, variables, folder).value_or("");
            const auto loader = is_runnable(path) ? loader_of(path) : std::nullopt;
            const auto libraries = loader ? list_shared_libraries(*loader, fs::canonical(path), variables) : "";
            for (const auto line : split(libraries, '\n')) {
                if (const auto name = trim(line); is_mpi_library(name)) {
                    // The line is "NAME => PATH (ADDRESS)".
                    const auto arrow = name.find("=> ");
                    return std::string(
                        name.substr(0, name.rfind(" (")).substr(arrow == std::string_view::npos ? 0 : arrow + 3));
                }
            }
        } catch (const std::system_error&) {
            // A file that cannot be read or loaded tells nothing.
        }
    }
    return "";
}

v1::Failure lack_of_ulfm(const std::string& program, const std::string& mpi) {
    v1::Failure failure;
    failure.set_kind(v1::Failure::CANNOT_START);
    failure.set_host(host_name());
    failure.set_program(program);
    failure.set_status(status_if_unusable);
    failure.set_detail(fmt::format("--tolerate ranks needs Open MPI 5 or later, and it uses {}; build it with that, or "
                                   "use --max-restarts instead",
                                   mpi));
    return failure;
}

void check_ulfm(const Options& options, const Variables& variables) {
    const auto library = options.step.tolerance() == v1::TOLERATE_RANKS && !options.policy.held()
                             ? mpi_library_of(options.command, variables, {})
                             : "";
    if (fs::exists(library) &&
        !has_symbol(library, [](std::string_view name) { return name == "ompi_ftmpi_enabled"; })) {
        throw CannotStart(lack_of_ulfm(program_label(options.command.front()), library));
    }
}

std::vector<std::string> assignments(const Variables& variables) {
    std::vector<std::string> entries;
    for (const auto& [name, value] : variables) {
        entries.push_back(fmt::format("{}={}", name, value));
    }
    return entries;
}

} // namespace rdv::launch
