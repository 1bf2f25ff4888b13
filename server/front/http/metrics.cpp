#include "server/front/http/metrics.h"

#include <algorithm>

#include <fmt/core.h>

#include "status/attendance.h"
#include "status/timing.h"

namespace rdv::server::http {
namespace {

std::string label(std::string_view name, std::string_view value) {
    auto text = std::string(name) + "=\"";
    for (const char c : value) {
        if (c == '\\' || c == '"' || c == '\n') {
            text += '\\';
        }
        text += c == '\n' ? 'n' : c;
    }
    return text + '"';
}

/// A metric's samples must stand together, behind its description.
class Exposition {
public:
    Exposition& metric(std::string_view name, std::string_view help) {
        name_ = name;
        text_ +=
            fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, name.ends_with("_total") ? "counter" : "gauge");
        return *this;
    }

    template <typename Number> void sample(Number value, const std::string& labels = "") {
        text_ += fmt::format("{}{} {}\n", name_, labels.empty() ? "" : "{" + labels + "}", value);
    }

    [[nodiscard]] const std::string& text() const { return text_; }

private:
    std::string_view name_;
    std::string text_;
};

void add_groups(Exposition& out, const v1::Status& status) {
    const auto for_each_group = [&](std::string_view name, std::string_view help, const auto& add_samples) {
        out.metric(name, help);
        for (const auto& group : status.groups()) {
            add_samples(group, label("group", group.name()));
        }
    };
    for_each_group("rdv_group_state", "1 for the state that the group is in.", [&](const auto& group, const auto& own) {
        out.sample(1, own + "," + label("state", name_of(group.state())));
    });
    for_each_group("rdv_group_jobs", "Jobs that have come.",
                   [&](const auto& group, const auto& own) { out.sample(group.members_size(), own); });
    for_each_group("rdv_group_missing_jobs", "Jobs that a gathering group waits for.",
                   [&](const auto& group, const auto& own) { out.sample(absence_in(group).jobs, own); });
    for_each_group(
        "rdv_group_unreachable_jobs", "Jobs that have gone silent.", [&](const auto& group, const auto& own) {
            out.sample(std::ranges::count(group.members(), v1::Member::UNREACHABLE, &v1::Member::state), own);
        });
    for_each_group("rdv_group_ranks", "Ranks of the jobs that have come.",
                   [&](const auto& group, const auto& own) { out.sample(ranks_in(group), own); });
    for_each_group("rdv_group_restarts", "How often the program has been started again.",
                   [&](const auto& group, const auto& own) { out.sample(group.restarts(), own); });
    for_each_group("rdv_group_spares", "Jobs that stand by.",
                   [&](const auto& group, const auto& own) { out.sample(spares_in(group), own); });
    for_each_group("rdv_group_vacancies", "Places that wait to be filled.",
                   [&](const auto& group, const auto& own) { out.sample(group.vacancies(), own); });
    for_each_group("rdv_group_interrupted_jobs", "Members that have been told to end.",
                   [&](const auto& group, const auto& own) {
                       out.sample(std::ranges::count_if(group.members(), &v1::Member::interrupted_by), own);
                   });
    for_each_group("rdv_group_slots", "Room for ranks on the jobs that have come.",
                   [&](const auto& group, const auto& own) { out.sample(slots_in(group), own); });
    for_each_group("rdv_group_busy_slots", "Slots that steps take up.",
                   [&](const auto& group, const auto& own) { out.sample(busy_slots_in(group), own); });
    for_each_group(
        "rdv_group_steps", "Steps that have not ended, in each state.", [&](const auto& group, const auto& own) {
            for (const auto state : {v1::StepStatus::QUEUED, v1::StepStatus::RUNNING, v1::StepStatus::ENDING}) {
                out.sample(std::ranges::count(group.steps(), state, &v1::StepStatus::state),
                           own + "," + label("state", name_of(state)));
            }
        });
    for_each_group("rdv_group_deadline_seconds", "The earliest deadline of the group's jobs, since the Unix epoch.",
                   [&](const auto& group, const auto& own) {
                       if (group.deadline_ms() != 0) {
                           out.sample(group.deadline_ms() / 1000, own);
                       }
                   });
    for_each_group("rdv_group_host_seconds", "The time that the group's jobs have held their hosts, summed.",
                   [&](const auto& group, const auto& own) {
                       out.sample(group.waiting_host_ms() / 1000, own + "," + label("activity", "waiting"));
                       out.sample(group.running_host_ms() / 1000, own + "," + label("activity", "running"));
                   });
    for_each_group("rdv_group_phase_seconds", "Time in each phase so far.", [&](const auto& group, const auto& own) {
        for (const auto& phase : phases_of(group, status.now_ms())) {
            if (phase.has_begun()) {
                out.sample(static_cast<double>(phase.duration_ms) / 1000, own + "," + label("phase", phase.name));
            }
        }
    });
}

} // namespace

std::string metrics_text(const v1::Status& status) {
    Exposition out;
    out.metric("rdv_build_info", "The server's version.").sample(1, label("version", RDV_VERSION));
    // Each start numbers its revisions from a multiple of 2^32.
    out.metric("rdv_events_total", "Changes since the server started.").sample(status.revision() & UINT32_MAX);
    out.metric("rdv_leases", "Clients.").sample(status.leases());
    out.metric("rdv_waiting_calls", "Calls that wait for something.").sample(status.waiting_calls());
    out.metric("rdv_held_bytes", "What counts against --max-memory.").sample(status.held_bytes());
    out.metric("rdv_names", "Published names.").sample(status.names_size());
    out.metric("rdv_open_fences", "Fences that wait for entries.").sample(status.fences_size());
    out.metric("rdv_groups", "Groups in each state.");
    for (int number = 0; number < v1::GroupStatus::State_ARRAYSIZE; ++number) {
        const auto state = static_cast<v1::GroupStatus::State>(number);
        out.sample(std::ranges::count(status.groups(), state, &v1::GroupStatus::state), label("state", name_of(state)));
    }
    add_groups(out, status);
    return out.text();
}

} // namespace rdv::server::http
