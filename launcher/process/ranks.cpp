#include "launcher/process/ranks.h"

#include "launcher/process/program.h"

namespace rdv::launch {
namespace {

constexpr std::chrono::milliseconds abort_delay{500};

} // namespace

Ranks::Ranks(EventLoop& loop, Sandbox& sandbox, StepLink& link, std::chrono::milliseconds grace, Handlers handlers)
    : sandbox_(sandbox), link_(link), grace_(grace), handlers_(std::move(handlers)),
      life_(host_name(), link.first_rank(), link.ranks()), programs_(link.ranks()), abort_timer_(loop),
      grace_timer_(loop) {
    sandbox_.keeper.set_handlers({.reported = [this](const KeeperReport& report) { handle(report); },
                                  .ended = [this] { apply(&LifeCycle::keeper_ended); }});
}

void Ranks::start(Rank rank, const ProcessSpec& spec) {
    sandbox_.keeper.start(rank, spec);
    programs_.at(rank) = program_label(spec.words.front());
    apply(&LifeCycle::starting, rank, programs_[rank]);
}

void Ranks::handle(const KeeperReport& report) {
    if (report.kind == KeeperReport::Kind::started) {
        apply(&LifeCycle::started, report.child, report.value);
    } else if (report.kind == KeeperReport::Kind::not_started) {
        apply(&LifeCycle::not_started, report.child, report.value);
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
    link_.report(std::move(report));
}

void Ranks::perform(const life::Exiting& /*news*/) {
    v1::ReportStep report;
    report.set_exiting(true);
    link_.report(std::move(report));
}

void Ranks::perform(const life::SetAlarm& order) {
    const bool is_grace = order.alarm == life::Alarm::grace;
    (is_grace ? grace_timer_ : abort_timer_).start(is_grace ? grace_ : abort_delay, [this, order] {
        apply(&LifeCycle::ring, order.alarm);
    });
}

void Ranks::perform(const life::Dismiss& /*order*/) {
    sandbox_.pmix.stop();
    sandbox_.keeper.dismiss();
}

} // namespace rdv::launch
