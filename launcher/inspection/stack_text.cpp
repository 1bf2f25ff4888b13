#include "launcher/inspection/stack_text.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/text.h"

namespace rdv::launch {
namespace {

/// A name with many templates can be far longer than anybody reads.
constexpr std::size_t longest_function = 1024;

/// Removes the first word from `text`, and the blanks after it.
std::string_view take_word(std::string_view& text) {
    const auto word = text.substr(0, text.find(' '));
    text = trim(text.substr(word.size()));
    return word;
}

/// The number with which `text` begins; 0 if there is none.
std::uint64_t leading_number(std::string_view text, int base) {
    std::uint64_t number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number, base);
    return number;
}

std::string_view without_folder(std::string_view path) {
    return path.substr(path.rfind('/') + 1);
}

/// Takes "#3  0x1234" from the line. gdb leaves out the address of some frames.
wire::Frame& begin_frame(wire::Thread& thread, std::string_view& line) {
    auto& frame = *thread.add_frames();
    take_word(line);
    if (line.starts_with("0x")) {
        frame.set_address(leading_number(take_word(line).substr(2), 16));
    }
    return frame;
}

void name_frame(wire::Frame& frame, std::string_view name) {
    // A version follows the @.
    name = trim(name.substr(0, name.find('@')));
    frame.set_function(std::string(name == "??" ? "" : utf8_prefix(name, longest_function)));
}

std::vector<wire::Thread> those_with_frames(std::vector<wire::Thread> threads) {
    std::erase_if(threads, [](const wire::Thread& thread) { return thread.frames().empty(); });
    return threads;
}

} // namespace

std::vector<wire::Thread> parse_eu_stack(std::string_view text) {
    std::vector<wire::Thread> threads(1);
    for (auto line : split(text, '\n')) {
        if (line.starts_with("TID ")) {
            threads.emplace_back().set_id(static_cast<std::uint32_t>(leading_number(line.substr(4), 10)));
        } else if (line.starts_with('#')) {
            auto& frame = begin_frame(threads.back(), line);
            name_frame(frame, line);
        } else if (line.starts_with("    ") && !threads.back().frames().empty()) {
            // FILE:LINE, and perhaps :COLUMN.
            const auto source = without_folder(trim(line));
            threads.back().mutable_frames()->rbegin()->set_source(
                std::string(source.substr(0, source.find(':', source.find(':') + 1))));
        }
    }
    return those_with_frames(std::move(threads));
}

std::vector<wire::Thread> parse_gdb_backtrace(std::string_view text) {
    std::vector<wire::Thread> threads(1);
    for (auto line : split(text, '\n')) {
        if (line.starts_with("Thread ")) {
            const auto label = std::min(line.find("LWP "), line.find("process "));
            line = line.substr(std::min(label, line.size()));
            take_word(line);
            threads.emplace_back().set_id(static_cast<std::uint32_t>(leading_number(line, 10)));
        } else if (line.starts_with('#')) {
            auto& frame = begin_frame(threads.back(), line);
            line.remove_prefix(line.starts_with("in ") ? 3 : 0);
            if (const auto at = line.rfind(") at "); at != std::string_view::npos) {
                frame.set_source(std::string(without_folder(line.substr(at + 5))));
                line = line.substr(0, at);
            }
            line = line.substr(0, line.rfind(") from "));
            name_frame(frame, line.substr(0, line.rfind(" (")));
        }
    }
    return those_with_frames(std::move(threads));
}

std::vector<Mapping> parse_mappings(std::string_view text) {
    constexpr std::string_view deleted = " (deleted)";
    std::vector<Mapping> mappings;
    for (auto line : split(text, '\n')) {
        const auto range = take_word(line);
        if (take_word(line).find('x') == std::string_view::npos) {
            continue;
        }
        const auto offset = leading_number(take_word(line), 16);
        // Skip the device and the inode.
        take_word(line);
        take_word(line);
        line.remove_suffix(line.ends_with(deleted) ? deleted.size() : 0);
        mappings.push_back({leading_number(range, 16), leading_number(range.substr(range.find('-') + 1), 16), offset,
                            std::string(without_folder(line))});
    }
    return mappings;
}

void locate_frames(wire::Thread& thread, const std::vector<Mapping>& mappings) {
    std::uint64_t address = 0;
    for (auto& frame : *thread.mutable_frames()) {
        // gdb prints no address for a frame into which the one before it was inlined. Both have the same address.
        address = frame.address() != 0 ? frame.address() : address;
        const auto found = std::ranges::upper_bound(mappings, address, {}, &Mapping::end);
        if (found != mappings.end() && found->begin <= address) {
            frame.set_module(found->module);
            frame.set_offset(address - found->begin + found->offset);
        }
    }
}

bool is_mpi_library(std::string_view module) {
    return std::ranges::any_of(std::array{"libmpi.", "libmpi_", "libmpich", "libmpifort", "libmpicxx"},
                               [module](const char* prefix) { return module.starts_with(prefix); });
}

} // namespace rdv::launch
