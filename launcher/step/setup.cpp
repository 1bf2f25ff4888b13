#include "launcher/step/setup.h"

#include <algorithm>

#include <fmt/core.h>

#include "launch.pb.h"
#include "launcher/process/torch.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

constexpr auto unreadable_setup = "it cannot read what another job of the group says";

wire::Setup own_setup(const NodeContext& node, const StepSpec& spec, bool is_first) {
    const auto& options = spec.options;
    wire::Setup setup;
    if (is_first && options.torch() && !spec.apps.empty()) {
        const auto master = choose_torch_master(spec.apps.front().variables, node.server.server_address());
        setup.set_torch_address(master.address);
        setup.set_torch_port(master.port);
    }
    // An order has told all parts the rest.
    if (spec.caller != 0) {
        return setup;
    }
    setup.set_needs_files(!options.stage().empty() && !node.has_files);
    setup.set_program(fingerprint(program_of(node.options.command)));
    if (is_first) {
        add_variables(*setup.mutable_exported(),
                      exported(node.variables, {options.exports().begin(), options.exports().end()}));
        *setup.mutable_collect() = options.collect();
    }
    return setup;
}

} // namespace

Setup::Setup(NodeContext& node, const StepSpec& spec, StepLink& link, Sandbox& sandbox,
             std::function<void(const Shared&)> on_ready)
    : node_(node), spec_(spec), link_(link), sandbox_(sandbox), on_ready_(std::move(on_ready)),
      stage_(spec.options.stage().begin(), spec.options.stage().end()) {
    shared_.collect.assign(spec.options.collect().begin(), spec.options.collect().end());
    for (const auto& app : spec_.apps) {
        shared_.apps.push_back({app.end, static_cast<std::uint32_t>(shared_.apps.size())});
    }
    const bool is_ordered = spec_.caller != 0 || spec_.spawn || spec_.kind == v1::CHECK;
    if (is_ordered && !spec_.options.torch()) {
        await_ordered_files();
        return;
    }
    link_.gather("setup", own_setup(node_, spec_, link_.part() == 0).SerializeAsString(),
                 [this, is_ordered](const StepLink::Entries& entries) {
                     is_ordered ? settle_ordered(entries) : settle(entries);
                 });
}

void Setup::settle_ordered(const StepLink::Entries& entries) {
    if (wire::Setup first; first.ParseFromString(std::string(entries.front()))) {
        shared_.torch = {first.torch_address(), first.torch_port()};
        await_ordered_files();
    } else {
        link_.fail(unreadable_setup);
    }
}

void Setup::await_ordered_files() {
    if (stage_.empty()) {
        on_ready_(shared_);
        return;
    }
    // Whoever stages files expects no shared file system, so the working folder may be missing too.
    std::vector<std::filesystem::path> folders;
    std::ranges::transform(spec_.apps, std::back_inserter(folders), &App::folder);
    receive_files(folders);
}

void Setup::settle(const StepLink::Entries& entries) {
    wire::Setup first;
    std::vector<bool> needs_files;
    std::vector<std::string> programs;
    for (const auto& entry : entries) {
        wire::Setup other;
        auto& setup = needs_files.empty() ? first : other;
        if (!setup.ParseFromString(std::string(entry))) {
            link_.fail(unreadable_setup);
            return;
        }
        needs_files.push_back(setup.needs_files());
        programs.push_back(setup.program());
    }
    shared_.apps = number_programs(programs, link_.layout());
    for (const auto& [option, lacks] :
         {std::pair("--torch", spec_.options.torch() && first.torch_address().empty()),
          std::pair("--collect", !spec_.options.collect().empty() && first.collect().empty())}) {
        if (lacks) {
            const auto& hosts = link_.world().hosts;
            link_.fail(fmt::format("it has {} and the first job{} has not; give it to both", option,
                                   hosts.empty() ? "" : ", on " + hosts.front() + ","));
            return;
        }
    }
    shared_.collect.assign(first.collect().begin(), first.collect().end());
    set_from(shared_.exported, first.exported());
    if (spec_.options.torch()) {
        shared_.torch = {first.torch_address(), first.torch_port()};
    }
    stage(needs_files);
}

/// The files come from the first part that has them from an earlier step, else from the first part.
void Setup::stage(const std::vector<bool>& needs_files) {
    const auto first_holder = std::find(needs_files.begin(), needs_files.end(), false);
    const auto source = first_holder == needs_files.end() ? 0 : first_holder - needs_files.begin();
    const auto receivers = static_cast<std::uint32_t>(std::count(needs_files.begin(), needs_files.end(), true) -
                                                      (first_holder == needs_files.end()));
    const bool is_source = link_.part() == source;
    node_.has_files = node_.has_files || is_source;
    const auto begin = [this, is_source, receivers] {
        if (is_source) {
            sender_.emplace(staging(), receivers, stage_);
        } else if (!node_.has_files) {
            receive_files();
        } else {
            await_all_files();
        }
    };
    if (receivers == 0) {
        on_ready_(shared_);
    } else if (receivers + 1 == needs_files.size()) {
        begin();
    } else {
        // Other parts have the files from an earlier step too. They guard their folders first, so that a new job that
        // shares one does not overwrite their results.
        auto guarding = staging();
        guarding.done = [this, begin] {
            link_.gather("guarded", {}, [begin](const StepLink::Entries& /*entries*/) { begin(); });
        };
        if (node_.has_files && !is_source) {
            guard_.emplace(guarding, stage_);
        } else {
            guarding.done();
        }
    }
}

void Setup::receive_files(const std::vector<std::filesystem::path>& folders) {
    receiver_.emplace(staging(), link_.part(), stage_, folders);
}

Transfer Setup::staging() {
    const auto* hint =
        link_.part() == 0 && spec_.caller == 0 ? "; that is the group's first job (RDV_INDEX sets the order)" : "";
    return {.loop = node_.loop,
            .lease = link_.lease(),
            .step_id = link_.id(),
            .on_mark = [this](const std::filesystem::path& mark) { sandbox_.keeper.remove_at_end(mark); },
            .done = [this] { await_all_files(); },
            .failed = [this, hint](const std::string& cause) { link_.fail(cause + hint, "staging failed"); }};
}

void Setup::await_all_files() {
    node_.has_files = true;
    link_.gather("staged", {}, [this](const StepLink::Entries& /*entries*/) {
        guard_.reset();
        v1::ReportStep news;
        news.set_staged(true);
        link_.report(std::move(news));
        on_ready_(shared_);
    });
}

} // namespace rdv::launch
