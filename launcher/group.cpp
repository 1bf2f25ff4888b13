#include "launcher/group.h"

#include <fmt/core.h>

#include "proto/limits.h"
#include "support/text.h"

namespace rdv::launch {
namespace {

Layout layout_of(const v1::Seat& seat) {
    std::vector<std::uint32_t> ranks;
    for (const auto& run : seat.layout()) {
        ranks.insert(ranks.end(), run.jobs(), run.ranks());
    }
    return Layout(ranks);
}

v1::Request fence_request(const Group& group, const std::string& topic, std::uint64_t round, std::string data) {
    v1::Request request;
    auto& fence = *request.mutable_enter_fence();
    fence.set_name("rdv/run/" + topic);
    fence.set_size(group.layout().jobs());
    fence.set_round(round);
    fence.set_group_id(group.id());
    auto& entry = *fence.add_entries();
    entry.set_rank(group.job());
    entry.set_data(std::move(data));
    return request;
}

const char* family_of(char protocol) {
    return protocol == static_cast<char>(Group::Protocol::pmix) ? "Open MPI" : "an MPI of the MPICH family";
}

} // namespace

Group::Group(Lease& session, const v1::Seat& seat, Action on_failure)
    : session_(session), id_(seat.group_id()), job_(seat.position()), layout_(layout_of(seat)),
      on_failure_(std::move(on_failure)) {
    v1::Request request;
    request.mutable_await_group_end()->set_group_id(id_);
    session_.send(std::move(request), [this](const v1::Reply& reply) {
        end_known_ = true;
        if (reply.error().code() == v1::Error::GROUP_FAILED && !std::exchange(failure_, reply.error().message())) {
            on_failure_();
        }
    });
}

void Group::gather(const std::string& topic, std::string data, OnEntries on_entries) {
    auto request = fence_request(*this, topic, ++rounds_[topic], std::move(data));
    enter(std::move(request), [this, on_entries = std::move(on_entries)](const v1::Reply& reply) {
        if (reply.has_error()) {
            fail(reply.error().message());
        } else {
            on_entries({reply.fence().data().begin(), reply.fence().data().end()});
        }
    });
}

void Group::gather_for_mpi(Protocol protocol, const std::string& data, OnEntries on_entries) {
    const char own = static_cast<char>(protocol);
    const bool only_a_barrier = wired_up_ && data.empty();
    auto on_reply = [this, own, only_a_barrier, on_entries = std::move(on_entries)](const v1::Reply& reply) {
        // A retired server will never answer, and MPI_Finalize does well enough without its barrier.
        if (reply.has_error() && !(only_a_barrier && reply.error().code() == v1::Error::STOPPED)) {
            fail(fmt::format("the ranks on {} wait in {} in vain: {}", host_name(), wired_up_ ? "MPI" : "MPI_Init",
                             reply.error().message()));
            return;
        }
        Entries entries;
        for (const auto& entry : reply.fence().data()) {
            if (!entry.starts_with(own)) {
                fail(fmt::format("rank {} uses {} but rank {} uses {}; build all programs of a group with one MPI",
                                 first_rank(), family_of(own),
                                 layout_.first_rank(static_cast<std::uint32_t>(entries.size())), family_of(entry[0])));
                return;
            }
            entries.push_back(entry.substr(1));
        }
        on_entries(std::move(entries));
        if (!std::exchange(wired_up_, true)) {
            v1::ReportMember news;
            news.set_wired_up(true);
            report(std::move(news));
        }
    };
    enter(fence_request(*this, "mpi", ++rounds_["mpi"], own + data), std::move(on_reply));
}

void Group::enter(v1::Request request, OnReply on_reply) {
    if (layout_.jobs() == 1) {
        v1::Reply reply;
        reply.mutable_fence()->add_data(request.enter_fence().entries(0).data());
        on_reply(reply);
        return;
    }
    session_.send(std::move(request), std::move(on_reply));
}

void Group::fail(const std::string& reason) {
    if (!failure_) {
        failure_ = utf8_prefix(printable(reason), limits::label_bytes);
        on_failure_();
    }
}

void Group::leave() {
    if (std::exchange(leaving_, true)) {
        return;
    }
    v1::Request request;
    request.mutable_leave_group()->set_group_id(id_);
    request.mutable_leave_group()->set_failure(failure_.value_or(""));
    session_.send(std::move(request), [this](const v1::Reply& /*reply*/) { leave_confirmed_ = true; });
}

void Group::report_ranks(const std::vector<v1::Client>& ranks) {
    v1::ReportMember news;
    news.mutable_ranks()->Add(ranks.begin(), ranks.end());
    report(std::move(news));
}

void Group::report_exiting() {
    if (!std::exchange(exiting_, true)) {
        v1::ReportMember news;
        news.set_exiting(true);
        report(std::move(news));
    }
}

void Group::report(v1::ReportMember news) {
    news.set_group_id(id_);
    v1::Request request;
    *request.mutable_report_member() = std::move(news);
    session_.send(std::move(request));
}

} // namespace rdv::launch
