#include "launcher/process/ranks.h"

#include "launcher/process/program.h"
#include "status/failure.h"
#include "transport/client.h"

namespace rdv::launch {
namespace {

constexpr std::chrono::milliseconds abort_delay{500};

} // namespace

Ranks::Ranks(EventLoop& loop, Keeper& keeper, Rank first_rank, std::uint32_t count, std::chrono::milliseconds grace,
             Handlers handlers)
    : keeper_(keeper), grace_(grace), handlers_(std::move(handlers)), life_(host_name(), first_rank, count),
      programs_(count), abort_timer_(loop), grace_timer_(loop) {
    keeper_.set_handlers({.reported = [this](const KeeperReport& report) { handle(report); },
                          .ended = [this] { apply(&LifeCycle::keeper_ended); }});
}

void Ranks::start(Rank rank, const ProcessSpec& spec) {
    keeper_.start(rank, spec);
    programs_.at(rank) = program_label(spec.words.front());
    apply(&LifeCycle::starting, rank, programs_[rank]);
}

void Ranks::reprieve(const Reprieve& terms) {
    keeper_.announce_end(terms.announced_by);
    if (terms.grace > grace_) {
        grace_ = terms.grace;
        if (grace_timer_.pending()) {
            perform(life::SetAlarm{life::Alarm::grace});
        }
    }
}

void Ranks::handle(const KeeperReport& report) {
    if (report.kind == KeeperReport::Kind::started) {
        apply(&LifeCycle::started, report.child, report.value);
    } else if (report.kind == KeeperReport::Kind::not_started) {
        apply(&LifeCycle::not_started, report.child, report.value);
    } else if (report.kind == KeeperReport::Kind::no_orphans) {
        apply(&LifeCycle::orphans_gone, report.value);
    } else {
        if (before_exit_) {
            before_exit_(report.child);
        }
        apply(&LifeCycle::exited, report.child, report.value);
    }
}

void Ranks::perform_effects() {
    for (const auto& effect : life_.take_effects()) {
        std::visit([this](const auto& which) { this->perform(which); }, effect);
    }
}

void Ranks::perform(const life::Started& news) {
    v1::ReportStep report;
    for (std::size_t rank = 0; rank < news.pids.size(); ++rank) {
        (*report.add_ranks() = describe_process(programs_[rank])).set_pid(static_cast<std::uint32_t>(news.pids[rank]));
    }
    handlers_.report(std::move(report));
}

void Ranks::perform(const life::Ready& /*news*/) {
    v1::ReportStep report;
    report.set_ready(true);
    handlers_.report(std::move(report));
}

void Ranks::perform(const life::Exiting& /*news*/) {
    v1::ReportStep report;
    report.set_exiting(true);
    handlers_.report(std::move(report));
}

void Ranks::perform(const life::Lost& news) {
    handlers_.tell(describe(news.failure) + "; the other ranks are told, and may go on");
    v1::ReportStep report;
    *report.mutable_loss() = news.failure;
    handlers_.report(std::move(report));
}

void Ranks::perform(const life::SetAlarm& order) {
    const bool is_grace = order.alarm == life::Alarm::grace;
    (is_grace ? grace_timer_ : abort_timer_).start(is_grace ? grace_ : abort_delay, [this, order] {
        apply(&LifeCycle::ring, order.alarm);
    });
}

void Ranks::perform(const life::ShutDown& /*order*/) {
    handlers_.shutting_down();
    keeper_.shut_down();
}

} // namespace rdv::launch
