// rdv status.
#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include "cli/command.h"
#include "support/text.h"

namespace rdv::cli {

void add_status_commands(CommandLine& rdv) {
    struct Options {
        ServerOptions server;
        bool json = false;
    };
    auto& command = rdv.subcommand("status", "Show the groups, names and open fences");
    const auto options = std::make_shared<Options>();
    command.flag("--json", options->json, "Print JSON");
    options->server.add_to(command);
    command.action([options] {
        v1::Request request;
        request.mutable_get_status();
        const auto status = call_server(options->server, request, patience_for_queries).status();
        std::string text;
        if (options->json) {
            google::protobuf::util::JsonPrintOptions format;
            format.always_print_primitive_fields = true;
            format.preserve_proto_field_names = true;
            static_cast<void>(google::protobuf::util::MessageToJsonString(status, &text, format));
            print(text + "\n");
            return 0;
        }
        for (const auto& group : status.groups()) {
            text += fmt::format("group {}: {}, {} of {} jobs\n", printable(group.name()),
                                v1::GroupStatus::State_Name(group.state()), group.members_size(), group.jobs());
        }
        for (const auto& name : status.names()) {
            text += fmt::format("name {}: {}\n", printable(name.name()), counted(name.value_bytes(), "byte"));
        }
        for (const auto& fence : status.fences()) {
            text += fmt::format("fence {}: {} of {} arrived\n", printable(fence.name()), fence.arrived(), fence.size());
        }
        print(text);
        return 0;
    });
}

} // namespace rdv::cli
