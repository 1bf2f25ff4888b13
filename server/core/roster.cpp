#include "server/core/roster.h"

#include <fmt/core.h>

#include "support/text.h"

namespace rdv::core {
namespace {

std::string describe_size(const v1::GroupStatus& terms) {
    auto text = counted(terms.jobs(), "job");
    if (terms.min_jobs() != 0) {
        text = fmt::format("{} to {} with a last call of {}", terms.min_jobs(), text,
                           format_duration(std::chrono::milliseconds(terms.last_call_ms())));
    }
    return terms.growable() ? text + " that can grow" : text;
}

} // namespace

bool ranks_before(const v1::Member& left, const v1::Member& right) {
    const auto left_index = index_of(left.job());
    const auto right_index = index_of(right.job());
    if (left_index || right_index) {
        return left_index && (!right_index || *left_index < *right_index);
    }
    return naturally_before(left.client().host(), right.client().host());
}

v1::GroupStatus terms_of(const v1::JoinGroup& join) {
    v1::GroupStatus terms;
    terms.set_name(join.name());
    terms.set_jobs(join.jobs());
    if (join.min_jobs() != 0 && join.min_jobs() < join.jobs()) {
        terms.set_min_jobs(join.min_jobs());
        terms.set_last_call_ms(join.last_call_ms());
    }
    terms.set_growable(join.growable());
    return terms;
}

std::string disagreement(const v1::GroupStatus& terms, const v1::Member& member, const v1::JoinGroup& join) {
    const auto asked = terms_of(join);
    if (asked.jobs() != terms.jobs() || asked.min_jobs() != terms.min_jobs() ||
        asked.last_call_ms() != terms.last_call_ms() || asked.growable() != terms.growable()) {
        return fmt::format("the jobs disagree on its size: this one asks for {}, but {} came first and asked for {}; "
                           "give all jobs the same size, or use another group name",
                           describe_size(asked), describe(member), describe_size(terms));
    }
    if (join.job().mpi() != member.job().mpi()) {
        const auto mpi = [](const v1::Job& job) { return job.mpi().empty() ? "no MPI" : in_quotes(job.mpi()); };
        return fmt::format("this job uses {}, but {} uses {}; all jobs need the same MPI and the same way in",
                           mpi(join.job()), describe(member), mpi(member.job()));
    }
    return "";
}

std::string clash(const v1::Member& holder, const v1::Job& job) {
    if (const auto index = index_of(job); index && index == index_of(holder.job())) {
        return fmt::format("index {} is taken by {}; give each job its own with RDV_INDEX", *index, describe(holder));
    }
    if (!job.mpi_job().empty() && job.mpi_job() == holder.job().mpi_job()) {
        return fmt::format("this job has the same MPI job id, {}, as {}; start it again to draw another",
                           in_quotes(job.mpi_job()), describe(holder));
    }
    return "";
}

std::string describe(const v1::Member& member) {
    const auto index = index_of(member.job());
    const auto& client = member.client();
    return fmt::format("{} ({} on {}, pid {})", index ? fmt::format("job {}", *index) : "a job",
                       printable(client.program()), printable(client.host()), client.pid());
}

std::string describe_attendance(const std::vector<const v1::Member*>& present, std::uint32_t jobs) {
    constexpr std::size_t most_hosts = 16;
    std::string hosts;
    for (std::size_t i = 0; i < present.size() && i <= most_hosts; ++i) {
        hosts += (i == 0 ? "" : ", ") + (i < most_hosts ? printable(present[i]->client().host()) : "...");
    }
    return fmt::format(" ({}); {}", hosts, absence_among(present, jobs).text());
}

v1::Seat layout_of(const v1::GroupStatus& group) {
    v1::Seat seat;
    seat.set_group_id(group.id());
    v1::LayoutRun* run = nullptr;
    for (const auto& member : group.members()) {
        if (run == nullptr || run->ranks() != member.job().ranks()) {
            run = seat.add_layout();
            run->set_ranks(member.job().ranks());
        }
        run->set_jobs(run->jobs() + 1);
    }
    return seat;
}

} // namespace rdv::core
