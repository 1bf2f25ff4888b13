// The URI, the hydra protocol, local messages and the text helpers under them.
#include <catch2/catch.hpp>

#include "agent/local_messages.h"
#include "host/mpi_name.h"
#include "proto/uri.h"
#include "server/front/hydra_protocol.h"
#include "support/text.h"

namespace rdv {
namespace {

using namespace std::string_literals;
using Catch::Contains;

const Uri sample{
    {{"10.0.0.1", 7000}, {"fd00::1", 7000}}, "0123456789abcdef", "\xff\xfe\x00\x01"s, std::string(32, 'a')};

std::optional<UriError> uri_error(const std::string& text) {
    try {
        static_cast<void>(parse_uri(text));
        return std::nullopt;
    } catch (const UriError& error) {
        return error;
    }
}

TEST_CASE("a URI reads back, and is safe in a shell word") {
    CHECK(parse_uri(sample.text()) == sample);
    CHECK(sample.text().find_first_of(" []*?$&;|<>()'\"\\`#~!{}") == std::string::npos);
}

TEST_CASE("a URI file is read however it was saved") {
    const auto uri = sample.text();
    std::string utf16 = "\xff\xfe";
    for (const char c : uri + "\r\n") {
        utf16 += {c, '\0'};
    }
    for (const auto& text : {uri + "\r\n", "\xef\xbb\xbf" + uri, "\n\n  " + uri + " \t\n\n", '"' + uri + "\"\n",
                             " '" + uri + "' ", "# the server\n" + uri, utf16}) {
        CHECK(parse_uri(text) == sample);
    }
}

TEST_CASE("every beginning of a URI is taken for a file that is still being written") {
    const auto uri = sample.text();
    for (std::size_t length = 0; length < uri.size(); ++length) {
        CHECK(uri_error(uri.substr(0, length)).value().incomplete());
    }
}

TEST_CASE("a garbled URI is explained without showing its secret") {
    const auto tail = "/" + sample.identity + "/" + sample.secret;
    const auto [text, complaint] = GENERATE_COPY(table<std::string, std::string>({
        {"http://10.0.0.1:7000" + tail, "rdv://"},
        {"rdv://10.0.0.1" + tail, "HOST:PORT"},
        {"rdv://10.0.0.1:70000" + tail, "HOST:PORT"},
        {"rdv://10.0.0.1:7000" + tail + "0", "secret"},
        {"rdv://10.0.0.1:7000/xyz/" + sample.secret, "identity"},
        {"rdv://h:1" + tail + "\nrdv://h:2" + tail, "several lines"},
        {"1234567.0;tcp://10.0.0.1:40000", "ompi-server"},
    }));
    const auto error = uri_error(text).value();
    CHECK_FALSE(error.incomplete());
    CHECK_THAT(error.what(), Contains(complaint) && !Contains(sample.secret));
}

TEST_CASE("a URI that has lost any part of its beginning is refused, and no message shows its secret") {
    const auto uri = sample.text();
    for (std::size_t start = 1; start <= uri.size() - sample.secret.size(); ++start) {
        CHECK_THROWS_WITH(parse_uri_source(uri.substr(start)), !Contains(sample.secret));
    }
    CHECK_THAT(in_quotes(uri), !Contains("aaaaaaaa"));
    CHECK_THAT(printable("no group " + uri.substr(0, uri.size() - 3)),
               Contains(sample.identity) && !Contains("aaaaaaaa"));
    CHECK(printable("/scratch/2026/0123456789abcdef") == "/scratch/2026/0123456789abcdef");
}

TEST_CASE("RDV_URI holds a URI or a path") {
    CHECK(parse_uri_source(sample.text()).literal == sample);
    CHECK(parse_uri_source("/a folder/rdv.uri").path == "/a folder/rdv.uri");
    for (const auto* odd : {"run\xc2\xa0x/uri", "'tis/uri", " uri ", "a\rb"}) {
        CHECK(parse_uri_source(odd).path == odd);
    }
    CHECK(parse_uri_source("\"/dev/null\"\r\n").path == "/dev/null");
    CHECK(parse_uri_source("file:rdv.uri").path == "rdv.uri");
    CHECK(parse_uri_source("file:///a/rdv.uri").path == "/a/rdv.uri");
    CHECK_THROWS_AS(parse_uri_source("rdv:/10.0.0.1"), UriError);
}

TEST_CASE("a hydra request is read only when it is whole") {
    const int three = 3;
    const auto count = std::string(reinterpret_cast<const char*>(&three), sizeof three);
    const auto bytes =
        count + server::hydra_answer("PUBLISH") + server::hydra_answer("ocean") + server::hydra_answer("tag#0$");
    for (std::size_t length = 0; length < bytes.size(); ++length) {
        CHECK_FALSE(server::parse_hydra_request(bytes.substr(0, length)));
    }
    CHECK(server::parse_hydra_request(bytes).value().port == "tag#0$");
    CHECK_THROWS_WITH(server::parse_hydra_request("GET / HTTP/1.1"), Contains("the limit is 3"));
}

TEST_CASE("local requests are cut at line ends, wherever the reads end") {
    RequestReader reader;
    reader.append(R"({"hello":{"protocol":3}})"
                  "\n"
                  R"({"id":"1","lookup":{"name":"a"}})"
                  "\n"
                  R"({"id":"2","lookup")");
    CHECK(reader.next().value().lookup().name() == "a");
    CHECK_FALSE(reader.next());
    reader.append(R"(:{"name":"b"}})"
                  "\nnonsense\n");
    CHECK(reader.next().value().lookup().name() == "b");
    CHECK_THROWS_WITH(reader.next(), Contains("garbled"));
    CHECK(reader.protocol() == 3);
}

TEST_CASE(
    "a local request with a removed field is garbled, unless it comes from another release and is refused anyway") {
    const std::string queueing_fence = R"({"id":"7","enterFence":{"queue":true}})"
                                       "\n";
    RequestReader own_release;
    own_release.append("{\"hello\":{\"protocol\":3}}\n" + queueing_fence);
    CHECK_THROWS_WITH(own_release.next(), Contains("garbled"));
    RequestReader without_hello;
    without_hello.append(queueing_fence);
    CHECK(without_hello.next().value().id() == 7);
    CHECK(without_hello.protocol() == 0);
}

TEST_CASE("users' text cannot steer a terminal") {
    CHECK(printable("a\x1b[2J\n\xff b\xc3\xa4r") == "a\\x1b[2J\\x0a\\xff b\xc3\xa4r");
    CHECK(printable("\xc2\x9b") == "\\xc2\\x9b");
}

TEST_CASE("missing numbers are given as ranges") {
    CHECK(missing_ranges({0, 1, 3, 7}, 0, 9) == "2,4-6,8-9");
    CHECK(missing_ranges({1, 2}, 1, 2).empty());
    CHECK(missing_ranges({}, 1, 3) == "1-3");
}

TEST_CASE("hosts are ordered as people count") {
    CHECK(naturally_before("node7", "node66"));
    CHECK(naturally_before("rack2-n10", "rack10-n2"));
    CHECK_FALSE(naturally_before("node007", "node7"));
    CHECK_FALSE(naturally_before("node7", "node007"));
}

TEST_CASE("a fingerprint is FNV-1a, so that builds agree") {
    CHECK(fingerprint("") == "cbf29ce484222325");
    CHECK(fingerprint("foobar") == "85944171f73967e8");
}

TEST_CASE("an MPI's name is the start of its version text") {
    CHECK(short_mpi_name("Open MPI v4.1.4, package: Debian OpenMPI") == "Open MPI v4.1.4");
    CHECK(short_mpi_name("MPICH Version:\t  4.0.2\nMPICH Release date: today") == "MPICH Version: 4.0.2");
}

TEST_CASE("base64 reads back at every length") {
    for (const auto& bytes : {""s, "f"s, "fo"s, "foo"s, "\x00\xff\xfe\xfd"s}) {
        CHECK(from_base64(to_base64(bytes)) == bytes);
    }
    CHECK(to_base64("fo") == "Zm8=");
    CHECK_FALSE(from_base64("Zm$8"));
}

} // namespace
} // namespace rdv
