#include "launcher/process/scratch.h"

#include <algorithm>

#include <sys/stat.h>
#include <unistd.h>

#include "support/system.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

namespace fs = std::filesystem;

fs::path first_writable(std::initializer_list<fs::path> folders) {
    const auto* found =
        std::ranges::find_if(folders, [](const auto& path) { return ::access(path.c_str(), W_OK) == 0; });
    return fs::absolute(found != folders.end() ? *found : ".");
}

} // namespace

Scratch::Scratch()
    : name("rdv-run-" + to_hex(random_bytes(6))),
      files(first_writable({environment("TMPDIR").value_or(""), "/tmp"}) / name),
      shared_memory(first_writable({"/dev/shm", files.parent_path()}) / (name + "-shm")) {}

Scratch Scratch::below(std::uint64_t step) const {
    auto inner = *this;
    inner.name += "-" + std::to_string(step);
    inner.files /= std::to_string(step);
    inner.shared_memory /= std::to_string(step);
    return inner;
}

fs::path Scratch::make() const {
    for (const auto& folder : {files, shared_memory}) {
        if (::mkdir(folder.c_str(), S_IRWXU) != 0) {
            throw_errno("cannot make the folder " + in_quotes(folder.string()) + " (TMPDIR chooses where)");
        }
    }
    return files;
}

} // namespace rdv::launch
