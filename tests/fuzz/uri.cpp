#include "proto/uri.h"

#include "support/text.h"
#include "tests/fuzz/fuzz.h"

void rdv::fuzz::try_input(std::string_view input) {
    if (const auto address = parse_address(input)) {
        require(parse_address(address->text()) == address, "an address reads back as it is written");
    }
    try {
        (void)parse_uri_source(input);
    } catch (const UriError&) {
    }

    Uri uri;
    try {
        uri = parse_uri(input);
    } catch (const UriError& error) {
        require(printable(error.what()) == error.what(), "an error is printable");
        return;
    }
    require(parse_uri(uri.text()) == uri, "a URI reads back as it is written");
    require(uri.text().find_first_of(" \t\r\n\"'`$&;|<>()\\") == std::string::npos, "a URI is safe in a shell word");
}
