#include "batch/job_output.h"

#include <algorithm>
#include <filesystem>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv {
namespace {

std::string end_of_file(const OutputFile& file) {
    constexpr off_t most_bytes = 256 << 10;
    struct stat facts {};
    if (::stat(file.path.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) {
        return "";
    }
    const Descriptor opened(::open(file.path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    const auto from = std::max(static_cast<off_t>(file.start), facts.st_size - most_bytes);
    std::string text(most_bytes, '\0');
    text.resize(static_cast<std::size_t>(std::max<ssize_t>(::pread(opened.get(), text.data(), text.size(), from), 0)));
    return text;
}

} // namespace

std::vector<OutputFile> own_output_files() {
    std::vector<OutputFile> files;
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
        std::error_code error;
        const std::string path = std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", stream), error);
        if (struct stat facts{}; !error && ::fstat(stream, &facts) == 0 && S_ISREG(facts.st_mode) &&
                                 facts.st_nlink > 0 && is_utf8(path) &&
                                 std::ranges::count(files, path, &OutputFile::path) == 0) {
            files.push_back({path, static_cast<std::uint64_t>(facts.st_size)});
        }
    }
    if (const auto path = environment("RDV_OUTPUT_FILE").value_or("");
        files.empty() && path.starts_with('/') && is_utf8(path)) {
        std::error_code error;
        const auto size = std::filesystem::file_size(path, error);
        if (!error) {
            files.push_back({path, size});
        }
    }
    return files;
}

std::string notice_in(std::string_view text, const std::string& job) {
    constexpr std::size_t longest_notice = 200;
    const auto line_from = [text](std::size_t start) {
        const auto line = text.substr(start, text.find('\n', start) - start);
        return printable(utf8_prefix(trim(line.substr(0, line.find("***"))), longest_notice));
    };
    if (const auto step = text.rfind(fmt::format(" in StepId={}.", job)); step != std::string_view::npos) {
        const auto start = text.rfind("Detected ", step);
        if (start != std::string_view::npos && text.find('\n', start) > step && text.find("oom", start) < step) {
            return line_from(start);
        }
    }
    constexpr std::string_view stars = "*** ";
    const auto start = text.rfind(fmt::format("{}JOB {} ON ", stars, job));
    return start == std::string_view::npos ? "" : line_from(start + stars.size());
}

std::string notice_in_files(const std::vector<OutputFile>& files, const std::string& job) {
    std::string text;
    for (const auto& file : files) {
        text += job.empty() ? "" : end_of_file(file) + "\n";
    }
    return notice_in(text, job);
}

} // namespace rdv
