// rdv publish, lookup, unpublish and fence.
#include "cli/command.h"
#include "proto/limits.h"
#include "proto/reserved_names.h"
#include "support/text.h"

namespace rdv::cli {
namespace {

constexpr auto required = CommandLine::Need::required;

struct NameOptions {
    ServerOptions server;
    std::string name;
    std::string value;
    bool replace = false;
    bool wait = false;
    bool take = false;
    std::optional<std::int64_t> size;
    std::optional<std::int64_t> rank;
};

const std::string& unreserved_name(const std::string& name) {
    if (is_reserved(name)) {
        throw UsageError(why_reserved(name));
    }
    return checked_name(name, "NAME");
}

void add_publish(CommandLine& rdv) {
    auto& command = rdv.subcommand("publish", "Publish a value under a name, until it is unpublished");
    const auto options = std::make_shared<NameOptions>();
    command.option("NAME", "", options->name, "The name", required);
    command.option("VALUE", "", options->value, "Its value; put -- before one that begins with a dash", required);
    command.flag("--replace", options->replace, "Take the name even if it is published already");
    options->server.add_to(command);
    command.examples({"rdv publish mesh /scratch/run7/mesh.h5", "rdv publish --replace step 42"});
    command.action([options] {
        v1::Request request;
        auto& publish = *request.mutable_publish();
        publish.set_name(unreserved_name(options->name));
        publish.set_value(options->value);
        publish.set_persistent(true);
        publish.set_replace(options->replace);
        call_server(options->server, request);
        return 0;
    });
}

void add_lookup(CommandLine& rdv) {
    auto& command = rdv.subcommand("lookup", "Print the value of a name");
    const auto options = std::make_shared<NameOptions>();
    command.option("NAME", "", options->name, "The name", required);
    command.flag("--wait", options->wait, "Wait until the name is published");
    command.flag("--take", options->take, "Remove the name, so that nobody else gets this value");
    options->server.add_to(command);
    command.examples({"rdv lookup mesh", "rdv lookup --wait --timeout 3600 mesh"});
    command.action([options] {
        v1::Request request;
        auto& lookup = *request.mutable_lookup();
        lookup.set_name(checked_name(options->name, "NAME"));
        lookup.set_wait(options->wait);
        lookup.set_take(options->take);
        print(call_server(options->server, request).value() + "\n");
        return 0;
    });
}

void add_unpublish(CommandLine& rdv) {
    auto& command = rdv.subcommand("unpublish", "Remove a name");
    const auto options = std::make_shared<NameOptions>();
    command.option("NAME", "", options->name, "The name", required);
    options->server.add_to(command);
    command.examples({"rdv unpublish mesh"});
    command.action([options] {
        v1::Request request;
        request.mutable_unpublish()->set_name(checked_name(options->name, "NAME"));
        call_server(options->server, request);
        return 0;
    });
}

int enter_fence(const NameOptions& options) {
    v1::Request request;
    auto& fence = *request.mutable_enter_fence();
    fence.set_name(unreserved_name(options.name));
    fence.set_size(static_cast<std::uint32_t>(options.size.value_or(0)));
    auto& entry = *fence.add_entries();
    entry.set_data(options.value);
    if (options.rank) {
        if (options.rank >= options.size) {
            throw UsageError("--rank counts from 0, so it must be less than --size");
        }
        entry.set_rank(static_cast<std::uint32_t>(*options.rank));
    }
    const auto reply = call_server(options.server, request);
    const auto& entries = reply.fence().data();
    if (std::ranges::any_of(entries, [](const std::string& data) { return !data.empty(); })) {
        std::string lines;
        for (const auto& data : entries) {
            lines += data + "\n";
        }
        print(lines);
    }
    return 0;
}

void add_fence(CommandLine& rdv) {
    auto& command = rdv.subcommand("fence", "Wait until N callers have come, then print everyone's data");
    const auto options = std::make_shared<NameOptions>();
    command.option("NAME", "", options->name, "The fence's name", required);
    command.number("--size", "N", options->size, 1, limits::fence_entries, "The number of callers", required);
    command.option("--data", "TEXT", options->value, "This caller's line of the result");
    command.number("--rank", "R", options->rank, 0, limits::fence_entries - 1,
                   "This caller's place in the result, from 0 (default: by arrival)");
    options->server.add_to(command);
    command.examples({"rdv fence setup --size 8", "rdv fence hosts --size 8 --data \"$(hostname)\" > hostfile"});
    command.action([options] { return enter_fence(*options); });
}

} // namespace

void add_name_commands(CommandLine& rdv) {
    add_publish(rdv);
    add_lookup(rdv);
    add_unpublish(rdv);
    add_fence(rdv);
}

} // namespace rdv::cli
