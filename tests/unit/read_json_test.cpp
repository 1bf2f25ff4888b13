// The agent's reader of JSON, held against protobuf's own writer.
#include <catch2/catch.hpp>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include "agent/read_json.h"
#include "rdv/v1/rdv.pb.h"

namespace rdv {
namespace {

using google::protobuf::FieldDescriptor;

/// The field with an awkward value, in protobuf's text format.
std::string filled(const FieldDescriptor& field) {
    std::string value;
    switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
        for (int i = 0; i < field.message_type()->field_count(); ++i) {
            value += filled(*field.message_type()->field(i));
        }
        value = "{" + value + "}";
        break;
    case FieldDescriptor::CPPTYPE_STRING:
        value = field.type() == FieldDescriptor::TYPE_BYTES ? R"('\377\0\376')" : R"('\"\n<b\303\244r>')";
        break;
    case FieldDescriptor::CPPTYPE_UINT64:
        value = "18446744073709551615";
        break;
    case FieldDescriptor::CPPTYPE_INT64:
        value = "-9223372036854775808";
        break;
    case FieldDescriptor::CPPTYPE_UINT32:
        value = "4294967295";
        break;
    default:
        value = "1";
    }
    const auto text = std::string(field.name()) + ": " + value + " ";
    return field.is_repeated() ? text + text : text;
}

TEST_CASE("every field of a request is read as protobuf writes it") {
    for (int i = 0; i < v1::Request::descriptor()->field_count(); ++i) {
        v1::Request written;
        REQUIRE(google::protobuf::TextFormat::ParseFromString(filled(*v1::Request::descriptor()->field(i)), &written));
        std::string json;
        REQUIRE(google::protobuf::util::MessageToJsonString(written, &json).ok());
        CAPTURE(json);
        v1::Request read;
        read_json(json, read);
        CHECK(read.SerializeAsString() == written.SerializeAsString());
    }
}

TEST_CASE("a value that does not fit its field is refused") {
    const auto* json = GENERATE(R"([])", R"({"id":-1})", R"({"id":1.5})", R"({"id":"1x"})", R"({"id":""})",
                                R"({"id":"18446744073709551616"})", R"({"enterFence":{"size":4294967296}})",
                                R"({"lookup":3})", R"({"lookup":{"name":3}})", R"({"lookup":{"wait":"yes"}})",
                                R"({"dependsOn":"1"})", R"({"publish":{"value":"$"}})");
    CAPTURE(json);
    v1::Request request;
    CHECK_THROWS(read_json(json, request));
}

} // namespace
} // namespace rdv
