#include "launcher/placement/apps.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

namespace rdv::launch {
namespace {

bool runs_another_program(const std::string& name) {
    static const std::set<std::string> names{"Rscript", "bash",    "env",    "julia",   "nice",     "nohup",
                                             "numactl", "perl",    "python", "pypy",    "ruby",     "sh",
                                             "stdbuf",  "taskset", "time",   "timeout", "valgrind", "mpi4py"};
    return names.contains(name.substr(0, name.find_last_not_of("0123456789.") + 1));
}

/// An option, a variable, or a number such as a time or a list of processors.
bool is_wrappers_argument(const std::string& word) {
    const auto after_number = word.find_first_not_of("0123456789,.-");
    return word.starts_with('-') || word.find('=') < word.find_first_of("/ ") || after_number == std::string::npos ||
           (after_number > 0 && after_number + 1 == word.size() && word.find('.') != after_number - 1);
}

} // namespace

std::uint32_t app_number(const std::vector<AppRun>& runs, Rank rank) {
    return std::ranges::upper_bound(runs, rank, {}, &AppRun::end)->number;
}

std::string executed_word(const std::vector<std::string>& words) {
    std::string executed;
    for (const auto& word : words) {
        if (executed.empty() || !is_wrappers_argument(word)) {
            // For `sh -c TEXT`, the program is the first word of the text.
            executed = !executed.empty() ? word.substr(0, word.find(' ')) : word;
            if (!runs_another_program(std::filesystem::path(executed).filename())) {
                break;
            }
        }
    }
    return executed;
}

std::string program_of(const std::vector<std::string>& words) {
    return std::filesystem::path(executed_word(words)).filename();
}

bool is_mpi_launcher(const std::string& program) {
    constexpr std::array<std::string_view, 6> launchers{"mpirun", "mpiexec", "orterun", "prterun", "prte", "srun"};
    return std::ranges::count(launchers, std::filesystem::path(program).stem().string()) > 0;
}

std::vector<AppRun> number_programs(const std::vector<std::string>& programs, const Layout& layout) {
    std::map<std::string, std::uint32_t> numbers;
    std::vector<AppRun> runs;
    for (std::uint32_t part = 0; part < layout.parts(); ++part) {
        const auto next = static_cast<std::uint32_t>(numbers.size());
        const auto number = numbers.try_emplace(programs.at(part), next).first->second;
        if (runs.empty() || runs.back().number != number) {
            runs.push_back({0, number});
        }
        runs.back().end = layout.first_rank(part + 1);
    }
    return runs;
}

} // namespace rdv::launch
