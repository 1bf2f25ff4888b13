#include "launcher/process/elf.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

/// Anything that cannot be read counts as empty.
class ElfFile {
public:
    explicit ElfFile(const std::filesystem::path& path)
        : file_(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
        if (const auto start = bytes(0, sizeof header_); start.size() == sizeof header_ && start.starts_with(ELFMAG)) {
            std::memcpy(&header_, start.data(), sizeof header_);
        }
    }

    [[nodiscard]] auto segments() const {
        return table<ElfW(Phdr)>(header_.e_phoff, header_.e_phnum, header_.e_phentsize);
    }
    [[nodiscard]] auto sections() const {
        return table<ElfW(Shdr)>(header_.e_shoff, header_.e_shnum, header_.e_shentsize);
    }

    [[nodiscard]] std::string bytes(std::uint64_t offset, std::uint64_t count) const {
        constexpr std::uint64_t most_bytes = 64U << 20U;
        std::string read(std::min(count, most_bytes), '\0');
        const auto got = ::pread(file_.get(), read.data(), read.size(), static_cast<off_t>(offset));
        read.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
        return read;
    }

private:
    template <typename Entry>
    [[nodiscard]] std::vector<Entry> table(std::uint64_t offset, std::size_t count, std::size_t entry_bytes) const {
        const auto read = bytes(offset, entry_bytes == sizeof(Entry) ? count * entry_bytes : 0);
        std::vector<Entry> entries(read.size() / sizeof(Entry));
        for (std::size_t index = 0; index < entries.size(); ++index) {
            std::memcpy(&entries[index], read.data() + index * sizeof(Entry), sizeof(Entry));
        }
        return entries;
    }

    Descriptor file_;
    ElfW(Ehdr) header_{};
};

} // namespace

std::optional<std::string> loader_of(const std::filesystem::path& program) {
    const ElfFile file(program);
    for (const auto& segment : file.segments()) {
        if (segment.p_type == PT_INTERP) {
            const auto name = file.bytes(segment.p_offset, segment.p_filesz);
            return name.substr(0, name.find('\0'));
        }
    }
    return std::nullopt;
}

bool has_symbol(const std::filesystem::path& program, const std::function<bool(std::string_view)>& is_wanted) {
    const ElfFile file(program);
    return std::ranges::any_of(file.sections(), [&](const auto& section) {
        const auto names = file.bytes(section.sh_offset, section.sh_type == SHT_STRTAB ? section.sh_size : 0);
        return std::ranges::any_of(split(names, '\0'), is_wanted);
    });
}

bool names_mpi_init(const std::filesystem::path& program) {
    return has_symbol(program, [](std::string_view name) {
        return name.ends_with("MPI_Init") || name.ends_with("MPI_Init_thread") || name.starts_with("mpi_init_");
    });
}

} // namespace rdv::launch
