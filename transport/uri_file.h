// Reads the server's URI from what RDV_URI holds. That blocks for as long as the file's file system does.
#pragma once

#include "proto/uri.h"
#include "support/system.h"

namespace rdv {

class UriFile {
public:
    struct Reading {
        /// Empty if the URI was given itself.
        std::string path;
        std::optional<Uri> uri;
        /// Without a URI: whether the file is there at all.
        bool exists = false;
        /// Not empty: why what is there can never become a URI.
        std::string error;
    };

    explicit UriFile(std::string source) : source_(std::move(source)) {}

    [[nodiscard]] Reading read();

private:
    /// Returns what has come through the pipe so far. Its writer may never end.
    [[nodiscard]] std::string read_pipe(const std::string& path);

    std::string source_;
    Descriptor pipe_;
    std::string from_pipe_;
};

} // namespace rdv
