#include "transport/uri_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "support/text.h"

namespace rdv {

UriFile::Reading UriFile::read() {
    Reading reading;
    try {
        const auto source = parse_uri_source(source_);
        if (source.literal) {
            return {.uri = source.literal};
        }
        reading.path = source.path;
        refresh_folder_of(source.path);
        std::error_code ignored;
        const auto content = std::filesystem::is_fifo(source.path, ignored) ? read_pipe(source.path)
                                                                            : read_file(source.path, Uri::largest_file);
        reading.exists = content.has_value();
        reading.uri = content ? std::optional(parse_uri(*content)) : std::nullopt;
    } catch (const UriError& error) {
        reading.error = reading.exists && error.incomplete() ? "" : error.what();
    } catch (const std::exception& error) {
        reading.error = error.what();
    }
    return reading;
}

std::string UriFile::read_pipe(const std::string& path) {
    if (!pipe_) {
        pipe_.reset(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    }
    if (!pipe_) {
        throw_errno("cannot read " + in_quotes(path));
    }
    std::string fresh(Uri::largest_file, '\0');
    if (const auto count = ::read(pipe_.get(), fresh.data(), fresh.size()); count > 0) {
        // Bytes after a complete line are the URI of a newer server, and replace that line.
        from_pipe_ = (from_pipe_.ends_with('\n') ? "" : from_pipe_) + fresh.substr(0, static_cast<std::size_t>(count));
    }
    return from_pipe_;
}

} // namespace rdv
